"""The score test against published values, statsmodels and Tango's closed form."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, chi2, ttest_1samp
from statsmodels.stats.proportion import proportion_confint

from refractal_stats.methods import resampling, score
from refractal_stats.methods.score import DIFFERENCE, RATE, Sample, holm, interval, p_value, z_score

Z = NormalDist().inv_cdf(0.975)


def paired(wins, losses, ties):
    return Sample.of([1] * wins + [-1] * losses + [0] * ties, DIFFERENCE)


def tango_interval(wins, losses, ties):
    """The differences on a fine grid that Tango's statistic does not reject."""
    n = wins + losses + ties
    delta = np.linspace(-1, 1, 200_001)[1:-1]
    b = (2 * n - wins + losses) * delta - wins - losses
    c = -losses * delta * (1 - delta)
    loss_rate = (np.sqrt(np.maximum(b * b - 8 * n * c, 0)) - b) / (4 * n)
    variance = n * (2 * loss_rate + delta * (1 - delta))
    kept = delta[(wins - losses - n * delta) ** 2 <= Z**2 * variance]
    return kept.min(), kept.max()


def test_a_published_paired_table_is_reproduced():
    sample = paired(wins=6, losses=16, ties=59 + 80)
    assert p_value(sample) == pytest.approx(0.033006, abs=5e-7)
    assert interval(sample) == pytest.approx((-0.1240, -0.0054), abs=5e-5)


def test_fifty_ties_leave_seven_points_either_way():
    assert interval(paired(0, 0, 50)) == pytest.approx((-0.0713, 0.0713), abs=5e-5)
    assert p_value(paired(0, 0, 50)) == 1


def test_holm_keeps_order_and_is_monotone():
    assert holm([0.01, 0.03, 0.04, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.7, 0.9]) == [1, 1]
    assert (holm([0.04]), holm([])) == ([0.04], [])


def test_mcnemar_is_exact_and_has_nothing_to_say_without_discordant_pairs():
    for wins, losses in [(6, 16), (5, 5), (0, 9), (400, 350)]:
        count = wins + losses
        expected = min(
            1, 2 * sum(math.comb(count, k) for k in range(min(wins, losses) + 1)) / 2**count
        )
        assert resampling.mcnemar_p(wins, losses) == pytest.approx(expected)
    assert resampling.mcnemar_p(0, 0) == 1


@pytest.mark.parametrize("decimals", [1, 6], ids=["drawn", "normal limit"])
def test_resampling_many_units_agrees_with_the_t_test(decimals):
    values = np.random.default_rng(0).uniform(-0.96, 1, 2000).round(decimals)
    expected = ttest_1samp(values, 0)
    found = resampling.bootstrap_interval(values)
    assert found == pytest.approx(tuple(expected.confidence_interval()), abs=0.002)
    flipped = resampling.sign_flip_p(Sample.of(values, DIFFERENCE))
    assert flipped == pytest.approx(expected.pvalue, abs=0.01)


@pytest.mark.parametrize("n", [1, 2, 7, 50, 100_000])
def test_a_rate_with_one_seed_has_wilsons_interval(n):
    for successes in {0, 1, n // 3, n - 1, n}:
        sample = Sample.of(np.arange(n) < successes, RATE)
        expected = proportion_confint(successes, n, method="wilson")
        assert interval(sample) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "table",
    [(1, 0, 0), (0, 1, 0), (0, 0, 1), (20, 0, 0), (0, 20, 0), (5, 5, 0), (3, 0, 40), (9, 30, 461)],
)
def test_a_difference_with_one_seed_has_tangos_interval_and_mcnemars_score(table):
    wins, losses, _ = table
    assert interval(paired(*table)) == pytest.approx(tango_interval(*table), abs=2e-5)
    z = abs(wins - losses) / math.sqrt(wins + losses or 1)
    assert p_value(paired(*table)) == pytest.approx(2 * NormalDist().cdf(-z), abs=1e-9)


def test_fractions_that_cancel_up_to_rounding_are_no_difference():
    assert p_value(Sample.of([0.1, 0.2, -0.3], DIFFERENCE)) == pytest.approx(1)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.fractions(-1, 1, max_denominator=12).map(float), min_size=1, max_size=40))
def test_the_interval_is_the_test_inverted_and_swapping_arms_mirrors_it(values):
    sample = Sample.of(values, DIFFERENCE)
    low, high = interval(sample)
    assert -1 <= low <= sample.mean <= high <= 1
    assert low == -1 or z_score(sample, low) == pytest.approx(Z, abs=1e-6)
    assert (p_value(sample) < 0.05) == (not low <= 0 <= high)
    mirrored = Sample.of([-value for value in values], DIFFERENCE)
    assert interval(mirrored) == pytest.approx((-high, -low), abs=1e-9)


@pytest.mark.parametrize(("scenarios", "seeds"), [(50, 1), (50, 3), (200, 10)])
def test_a_checkpoint_against_itself_alarms_at_about_the_nominal_rate(scenarios, seeds):
    rng = np.random.default_rng(scenarios + seeds)
    chance = 1 / (1 + np.exp(-rng.normal(0.8, 1.5, (3000, scenarios))))
    runs = (rng.binomial(seeds, chance) - rng.binomial(seeds, chance)) / seeds
    alarms = np.mean([p_value(Sample.of(run, DIFFERENCE)) < 0.05 for run in runs])
    assert 0.03 < alarms < 0.065


@pytest.mark.parametrize(("failures", "size"), [(1, 17), (2, 50), (3, 200)])
def test_a_rate_near_a_bound_reaches_the_poisson_limit(failures, size):
    outcomes = np.arange(size) >= failures
    low, high = proportion_confint(size - failures, size, method="wilson")
    high = max(high, 1 - chi2.ppf(0.05, 2 * failures) / (2 * size))
    assert score.rate_interval(Sample.of(outcomes, RATE)) == pytest.approx((low, high))
    assert score.rate_interval(Sample.of(~outcomes, RATE)) == pytest.approx((1 - high, 1 - low))


def test_17_scenarios_at_99_percent_are_covered():
    ends = [score.rate_interval(Sample.of(np.arange(17) < n, RATE)) for n in range(18)]
    assert sum(binom.pmf(n, 17, 0.99) for n, (a, b) in enumerate(ends) if a <= 0.99 <= b) > 0.95
