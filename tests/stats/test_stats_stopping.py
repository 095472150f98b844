"""The anytime-valid rule, and what `compare` says of a run that it stopped."""

import math

import numpy as np
import pytest

from refractal import RefractalError, open_results
from refractal_stats import compare
from refractal_stats.methods import sequence
from refractal_stats.methods.score import DIFFERENCE
from refractal_stats.stopping import AnytimeRule

AHEAD = {"old": "0010" * 10, "new": "1110" * 10}


def e_value(values, mean, sign):
    stakes = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
    bets = [sign * (x - mean) / (1 + sign * mean) for x in values]
    return sum(math.prod(1 + stake * bet for bet in bets) for stake in stakes) / len(stakes)


def most_wealth(values, mean, sign):
    return max(e_value(values[: n + 1], mean, sign) for n in range(len(values)))


def units(count):
    return [f"unit{n}" for n in range(count)]


def first_decision(location, count, margin=None):
    rule, results = AnytimeRule(margin=margin), open_results(location)
    return rule.decide(results, units(count - 1)), rule.decide(results, units(count))


def test_the_sequence_ends_where_wealth_reaches_forty():
    values = np.random.default_rng(1).choice([-1, 0, 0.5, 1], 60, p=[0.1, 0.3, 0.2, 0.4])
    low, high = sequence.interval(values, DIFFERENCE, 0.05)
    assert (most_wealth(values, low, 1), most_wealth(values, high, -1)) == pytest.approx((40, 40))
    assert sequence.test(values, 0, DIFFERENCE) == (
        pytest.approx(2 / most_wealth(values, 0, 1)),
        True,
    )


def test_the_sequence_is_never_empty_even_when_the_order_is_hostile():
    low, high = sequence.interval(np.repeat([1.0, -1.0], 100), DIFFERENCE, 0.05)
    assert low < 0 < high


@pytest.mark.parametrize(
    ("old", "new", "margin", "verdict"),
    [
        ("0", ["1"], None, "better"),
        ("1", ["0"], None, "worse"),
        ("0", ["1", "1", "1"], None, "better"),
        ("1", ["1"], 0.1, "non_inferior"),
        ("1", ["0"], 0.1, "worse"),
    ],
)
def test_the_rule_stops_when_wealth_passes_2k_over_alpha(
    episodes, write_results, old, new, margin, verdict
):
    value, sign = int(new[0]) - int(old), -1 if verdict == "worse" else 1
    wealths = (e_value([value] * n, -(margin or 0), sign) for n in range(100))
    needed = next(n for n, wealth in enumerate(wealths) if wealth >= 2 * len(new) / 0.05)
    arms = {"old": old * 100} | {f"new{n}": letter * 100 for n, letter in enumerate(new)}
    before, decision = first_decision(write_results(episodes(arms)), needed, margin)
    assert before is None
    assert set(decision["verdicts"].values()) == {verdict}
    assert "confidence sequence" in decision["summary"]


def test_the_rule_waits_for_every_candidate(episodes, write_results):
    results = write_results(episodes(AHEAD | {"twin": AHEAD["old"]}))
    assert first_decision(results, 40) == (None, None)


def test_the_rule_takes_units_in_the_order_given(episodes, write_results):
    results = open_results(
        write_results(episodes({"old": "0" * 9 + "1" * 9, "new": "1" * 9 + "0" * 9}))
    )
    rule = AnytimeRule()
    assert rule.decide(results, units(18))["verdicts"] == {"new": "better"}
    assert rule.decide(results, [f"unit{n + k}" for n in range(9) for k in (0, 9)]) is None


@pytest.fixture
def stopped(episodes, write_results):
    def write(arms, done, planned=100, decision=None, margin=None):
        record = {"planned_units": planned, "units": units(done), "decision": decision}
        record["options"] = {"margin": margin}
        return write_results(episodes(arms), tasks={"lift": planned}, stopping=record)

    return write


def test_a_stopped_run_reports_the_sequence_over_its_complete_rounds(stopped):
    comparison = compare(stopped(AHEAD, 30, decision={"summary": "Done."}))
    (found,) = comparison.comparisons
    assert (comparison.verdict, comparison.episodes_missing, found.units) == ("better", 0, 30)
    values = [1, 1, 0, 0] * 7 + [1, 1]
    assert most_wealth(values, found.interval[0], 1) == pytest.approx(40)
    assert (found.cross_checks, found.detectable) == (None, None)
    assert "confidence sequence" in comparison.sentence
    assert "exaggerate" in comparison.sentence


def test_a_run_without_a_decision_is_incomplete_until_its_plan_runs_out(stopped):
    tied = {"old": "10" * 20, "new": "01" * 20}
    comparison = compare(stopped(tied, 30))
    assert comparison.exit_code == 3
    assert "--until-decided" in comparison.warnings[0]
    assert compare(stopped(tied, 40, planned=40)).verdict == "no_difference"


def test_a_stopped_run_answers_only_the_question_that_stopped_it(stopped):
    results = stopped(AHEAD, 40, decision={"summary": "Done."}, margin=0.1)
    assert compare(results).margin == compare(results, margin=0.1).margin == 0.1
    for question in ({"margin": 0.05}, {"baseline": "new"}):
        with pytest.raises(RefractalError, match="cannot answer another question"):
            compare(results, **question)
    with pytest.raises(RefractalError, match="no round is complete"):
        compare(stopped(AHEAD, 0))


def test_a_pass_waits_until_it_holds_with_errors_against_the_candidate(episodes, write_results):
    values = [-1 if n % 25 == 0 else 0 for n in range(400)]
    needed = next(n for n in range(400) if e_value(values[:n], -0.1, 1) >= 40)
    arms = {"old": "1" * 400, "new": "".join("E" if value else "1" for value in values)}
    before, decision = first_decision(write_results(episodes(arms)), needed, margin=0.1)
    assert (before, decision["verdicts"]) == (None, {"new": "non_inferior"})


def test_a_run_whose_candidate_keeps_erring_ends_inconclusive(stopped):
    results = stopped({"old": "1" * 200, "new": "1E" * 100}, 200, planned=200, margin=0.1)
    assert first_decision(results, 200, margin=0.1) == (None, None)
    comparison = compare(results)
    assert (comparison.exit_code, comparison.comparisons[0].reason) == (2, "unknown_outcomes")


def test_a_run_that_was_stopped_by_other_episodes_is_no_pass(stopped):
    tied = {"old": "10" * 15, "new": "01" * 15}
    comparison = compare(stopped(tied, 30, decision={"summary": "Worse, with levels pooled."}))
    assert (comparison.exit_code, comparison.comparisons[0].reason) == (2, "stopped_early")
    assert "stopped before it was decided" in comparison.sentence
