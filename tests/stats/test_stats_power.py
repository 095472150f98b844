"""`power`: sizes against the formula, and what it will not guess."""

import json
import math
from datetime import UTC, datetime, timedelta
from statistics import NormalDist, variance

import pytest
from click.testing import CliRunner

from refractal import RefractalError
from refractal_stats import plan_power
from refractal_stats.commands.power import command

PILOT = {"old": "1100" * 10, "new": "1010" * 10}
TIED = {"old": "1" * 40, "new": "1" * 40}


def formula(spread, gap, power=0.8, alpha=0.05):
    z = NormalDist().inv_cdf
    return math.ceil((z(1 - alpha / 2) + z(power)) ** 2 * spread / gap**2 + 2 / gap)


def test_assumed_rates_follow_the_formula():
    size = plan_power(rate=0.7, gap=-0.1, episode_sec=20)
    assert size.scenarios == formula(0.7 * 0.3 + 0.6 * 0.4, 0.1) == 374
    assert (size.episodes, size.seconds) == (748, 748 * 20)
    assert "4.2 hours" in size.sentence
    several = plan_power(rate=0.7, gap=0.1, power=0.9, candidates=3, seeds=2)
    assert several.scenarios == formula(0.7 * 0.3 + 0.8 * 0.2, 0.1, 0.9, 0.05 / 3)
    assert (several.episodes, several.seconds) == (several.scenarios * 2 * 4, None)


def test_a_five_point_margin_takes_73_scenarios_even_if_all_tie(episodes, write_results):
    assert plan_power(rate=1, margin=0.05).scenarios == 73
    size = plan_power(write_results(episodes(TIED)), margin=0.05)
    assert size.scenarios == 73
    assert "the least that could do" in size.warnings[0]


def test_a_pilot_of_ties_does_not_make_a_gap_look_free(episodes, write_results):
    results = write_results(episodes(TIED))
    assert plan_power(results, gap=-0.1).scenarios == formula(0.1 * 0.9, 0.1)
    assert "no room for that gap" in plan_power(results, gap=0.1).warnings[-1]


def test_a_pilot_gives_its_noisiest_candidates_variance_and_its_own_shape(episodes, write_results):
    arms = PILOT | {"twin": PILOT["old"]}
    size = plan_power(write_results(episodes(arms) + episodes(arms, task="place")), gap=0.1)
    assert size.scenarios == formula(variance([0, -1, 1, 0] * 10), 0.1, alpha=0.025)
    assert size.episodes == size.scenarios * 2 * 3
    low, high = size.scenarios_interval
    assert 0.6 * size.scenarios < low < size.scenarios < high < 1.4 * size.scenarios


def test_more_seeds_shrink_only_the_noise_that_seeds_cause(episodes, write_results):
    rows = episodes({"old": "0011" * 10, "new": "1100" * 10})
    rows += episodes({"old": "0011" * 10, "new": "1001" * 10}, seed=1)
    results = write_results(rows)
    total, within = variance([1, 0.5, -1, -0.5] * 10), 0.25
    for seeds in (1, 2, 10):
        size = plan_power(results, gap=0.1, seeds=seeds)
        assert size.variance == pytest.approx(total - within / 2 + within / seeds)
        assert size.episodes == size.scenarios * seeds * 2


def test_a_pilot_with_one_seed_promises_nothing_of_more(episodes, write_results):
    results = write_results(episodes(PILOT))
    size = plan_power(results, gap=0.1, seeds=5)
    assert size.scenarios == plan_power(results, gap=0.1).scenarios
    assert "one seed" in size.warnings[0]


def test_time_counts_parallel_work_once_and_pauses_not_at_all(episodes, write_results):
    rows, start = episodes(PILOT, duration_sec=10.0), datetime(2025, 3, 1, tzinfo=UTC)
    for n, row in enumerate(rows):
        row["started_at"] = start + timedelta(seconds=10 * (n // 4), days=n // 40)
    size = plan_power(write_results(rows), gap=0.1)
    assert size.seconds == pytest.approx(size.episodes * 2.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 0.5}, "give the --gap"),
        ({"gap": 0.1}, "either a pilot"),
        ({"rate": 0.5, "gap": 0.1, "pilot": "results"}, "either a pilot"),
        ({"rate": 0.5, "gap": 0}, "no run can detect"),
        ({"rate": 0.5, "gap": 10}, "5 points is 0.05"),
        ({"rate": 0.5, "gap": -0.05, "margin": 0.05}, "no run can pass"),
        ({"rate": 70, "gap": 0.1}, "70% is 0.7"),
        ({"rate": 0.95, "gap": 0.1}, "a loss is negative"),
        ({"rate": 0.5, "gap": 0.1, "power": 80}, "the power is a fraction"),
        ({"rate": 0.5, "gap": 0.1, "seeds": 0}, "--seeds must be above 0"),
        ({"rate": 0.5, "gap": 0.1, "baseline": "old"}, "there is none"),
    ],
)
def test_a_question_without_an_answer_is_refused(options, message):
    with pytest.raises(RefractalError, match=message):
        plan_power(**options)


@pytest.mark.parametrize(
    ("arms", "message"),
    [({"old": "1010", "new": "1100"}, "a pilot needs 5"), (PILOT | {"new": "10"}, "incomplete")],
)
def test_a_pilot_that_cannot_show_its_noise_is_refused(episodes, write_results, arms, message):
    with pytest.raises(RefractalError, match=message):
        plan_power(write_results(episodes(arms)), gap=0.1)


def test_the_command_prints_what_the_function_returns(episodes, write_results):
    results = write_results(episodes(PILOT))
    arguments, size = [str(results), "ab", "--gap", "-0.2"], plan_power(results, gap=-0.2)
    assert json.loads(CliRunner().invoke(command, [*arguments, "--json"]).stdout) == size.to_json()
    assert " ".join(CliRunner().invoke(command, arguments).stdout.split()) == size.sentence


def test_scenarios_that_errors_take_are_added(episodes, write_results):
    whole = formula(variance([0, -1, 1, 0] * 10), 0.1)
    arms = {"old": PILOT["old"] + "1" * 40, "new": PILOT["new"] + "E" * 40}
    assert plan_power(write_results(episodes(arms)), gap=0.1).scenarios in (
        2 * whole - 1,
        2 * whole,
    )


def test_a_margin_is_sized_with_errors_against_the_candidate(episodes, write_results):
    def size(last, **options):
        arms = {"old": "11" + PILOT["old"] + "1" * 8, "new": last + PILOT["new"] + "1" * 8}
        return plan_power(write_results(episodes(arms)), **options).scenarios

    assert size("EE", margin=0.1) == size("00", margin=0.1, gap=-2 / 50)
    with pytest.raises(RefractalError, match=r"cost new 4\.0 points at the gate"):
        size("EE", margin=0.03)


@pytest.mark.parametrize(("rate", "seeds", "warns"), [(0.97, 5, 1), (0.97, 1, 0), (0.7, 5, 0)])
def test_seeds_near_the_ceiling_are_advised_against(rate, seeds, warns):
    size = plan_power(rate=rate, gap=0.02, seeds=seeds)
    assert sum("seeds can lower the power" in each for each in size.warnings) == warns
