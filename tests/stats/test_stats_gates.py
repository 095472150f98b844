"""What may exit with 0: not unknown outcomes, too little data, or a baseline that was guessed."""

import random
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scipy.stats import norm

from refractal import RefractalError
from refractal_stats import compare, import_results, plan_power, write_report
from refractal_stats.views import junit

HALF_LOST = {"old": "1" * 200, "new": "1E" * 100}
BEHIND = {"old": "1" * 18 + "00", "new": "1" * 6 + "0" * 14}


def marks(comparison):
    found = ElementTree.fromstring(junit.render(comparison)).findall("*/testcase/*[@message]")
    return [(each.tag, each.get("message")) for each in found]


@pytest.mark.parametrize("margin", [None, 0.05])
def test_a_candidate_that_erred_on_half_is_no_pass(episodes, write_results, margin):
    results = write_results(episodes(HALF_LOST))
    comparison = compare(results, margin=margin)
    (found,) = comparison.comparisons
    assert (comparison.verdict, comparison.exit_code) == ("inconclusive", 2)
    assert (found.difference, found.units, comparison.checkpoints[1].rate) == (0, 100, 1)
    assert (found.reason, found.worst_case.difference) == ("unknown_outcomes", -0.5)
    ((tag, message),) = marks(comparison)
    assert tag == "error"
    assert "if the unknown outcomes count against it" in message
    assert message[:-1] in comparison.sentence


def test_the_report_does_not_pass_it_either(episodes, write_results):
    report = write_report(write_results(episodes(HALF_LOST)), margin=0.05, videos=0)
    assert "<strong>Inconclusive</strong>" in Path(report.path).read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(24))
def test_exit_0_needs_it_of_the_same_results_with_errors_written_in(episodes, write_results, seed):
    rng = random.Random(seed)
    options = {"margin": rng.choice([None, 0.3]), "gate": rng.choice(["overall", "any"])}
    weights = [40, 3, rng.choice([1, 4, 12])]
    tasks = {
        task: {name: "".join(rng.choices("10E", weights, k=50)) for name in ("old", "new")}
        for task in ("lift", "pour")
    }

    def judged(**errors):
        rows = []
        for task, arms in tasks.items():
            rows += episodes({n: w.replace("E", errors[n]) for n, w in arms.items()}, task)
        return compare(write_results(rows), **options)

    found, worst = judged(old="E", new="E"), judged(old="1", new="0")
    assert bool(found.exit_code) == bool(worst.exit_code)
    assert found.comparisons[0].worst_case.interval == worst.comparisons[0].interval
    assert bool(marks(found)) == bool(found.exit_code)


def test_errors_on_one_task_hold_up_gate_any_alone(episodes, write_results):
    rows = episodes({"old": "1" * 20, "new": "1E" * 10}, "lift")
    rows += episodes({"old": "0" * 20, "new": "1" * 20}, "pour")
    results = write_results(rows)
    assert compare(results).exit_code == 0
    gated = compare(results, gate="any")
    assert gated.verdict == "inconclusive"
    assert "no answer on lift (outcomes that are unknown)" in gated.sentence


def test_a_regression_among_the_known_outcomes_stands(episodes, write_results):
    assert compare(write_results(episodes({"old": "1" * 20, "new": "0E" * 10}))).exit_code == 1


@pytest.mark.parametrize(
    ("reason", "broken", "exit_code"),
    [("invalid_action", 20, 2), ("invalid_action", 10, 0), ("diverged", 10, 2), ("timeout", 20, 0)],
)
def test_a_baseline_that_broke_down_sets_no_bar(episodes, write_results, reason, broken, exit_code):
    rows = episodes({"old": "0" * 20, "new": "0" * 20}, failure_reason="timeout")
    for row in rows[:broken]:
        row["failure_reason"] = reason
    comparison = compare(write_results(rows), margin=0.2)
    assert (comparison.exit_code, comparison.checkpoints[0].episodes) == (exit_code, 20)
    assert ("the baseline's episodes that diverged" in comparison.sentence) == bool(exit_code)


@pytest.mark.parametrize("candidates", [1, 3])
@pytest.mark.parametrize("scenarios", range(1, 8))
def test_a_tie_passes_only_where_a_total_loss_would_not(
    episodes, write_results, scenarios, candidates
):
    arms = dict.fromkeys(["old", *(f"new{n}" for n in range(candidates))], "1" * scenarios)
    comparison = compare(write_results([r for n in range(3) for r in episodes(arms, seed=n)]))
    # Losing n pairs of n has a score of sqrt(n).
    enough = scenarios**0.5 > norm.ppf(1 - 0.025 / candidates)
    assert comparison.verdict == ("no_difference" if enough else "inconclusive")
    assert [tag for tag, _ in marks(comparison)] == ([] if enough else ["error"] * candidates)
    assert comparison.comparisons[0].reason == (None if enough else "too_few_scenarios")


@pytest.mark.parametrize(("scenarios", "won"), [(4, 9), (4, 10), (30, 1), (40, 1), (5, 6)])
def test_a_total_loss_never_passes(episodes, write_results, scenarios, won):
    seeds = [{"old": str(int(n < won)) * scenarios, "new": "0" * scenarios} for n in range(10)]
    comparison = compare(write_results([r for n in range(10) for r in episodes(seeds[n], seed=n)]))
    # The square of a total loss's score is the sum of the baseline's rates.
    shown = scenarios * won / 10 > norm.ppf(0.975) ** 2
    found = comparison.exit_code, comparison.comparisons[0].reason
    assert found == ((1, None) if shown else (2, "too_few_scenarios"))


@pytest.mark.parametrize(
    ("new", "margin", "verdict"),
    [("0", None, "inconclusive"), ("0", 0.2, "non_inferior"), ("1", None, "better")],
)
def test_a_baseline_that_never_succeeds_lets_only_what_is_shown_pass(
    episodes, write_results, new, margin, verdict
):
    comparison = compare(write_results(episodes({"old": "0" * 30, "new": new * 30})), margin=margin)
    assert comparison.verdict == verdict
    assert ("old never succeeded" in comparison.sentence) == (verdict == "inconclusive")


@pytest.mark.parametrize(("won", "exit_code"), [(0, 0), (3, 2), (8, 1)])
def test_gate_any_asks_nothing_where_there_is_nothing_to_lose(
    episodes, write_results, won, exit_code
):
    rows = episodes({"old": "1" * 30, "new": "1" * 30})
    rows += episodes({"old": ("1" * won).ljust(30, "0"), "new": "0" * 30}, "pour")
    assert compare(write_results(rows), gate="any").exit_code == exit_code


def test_gate_any_has_no_answer_on_a_task_too_small_to_fail(episodes, write_results):
    rows = episodes({"old": "1" * 30, "new": "1" * 30}) + episodes(
        {"old": "11", "new": "00"}, "pour"
    )
    gated = compare(write_results(rows), gate="any")
    assert gated.exit_code == 2
    assert "on pour (too few scenarios)" in gated.sentence


@pytest.fixture
def sheet(tmp_path):
    """Import words as a sheet that names its checkpoints. E is a blank."""

    def load(arms):
        lines = [
            f"{name},pour,s{n},{letter.strip('E')}\n"
            for name, word in arms.items()
            for n, letter in enumerate(word)
        ]
        (tmp_path / "a.csv").write_text("checkpoint,task,scenario,success\n" + "".join(lines))
        return import_results(tmp_path / "results", [tmp_path / "a.csv"])

    return load


def test_blanks_in_a_sheet_count_against_the_candidate(sheet):
    comparison = compare(sheet(HALF_LOST), baseline="old", margin=0.05)
    assert (comparison.exit_code, comparison.comparisons[0].reason) == (2, "unknown_outcomes")


@pytest.mark.parametrize("order", [["old", "new"], ["new", "old"]])
def test_the_order_of_a_sheet_picks_no_baseline(sheet, order):
    results = sheet({name: BEHIND[name] for name in order})
    comparison = compare(results)
    assert (comparison.verdict, comparison.needs_baseline) == ("inconclusive", True)
    assert {each.id: each.successes for each in comparison.checkpoints} == {"old": 18, "new": 6}
    assert "--baseline" in comparison.sentence
    assert [tag for tag, _ in marks(comparison)] == ["error", "skipped"]
    assert [compare(results, baseline=name).exit_code for name in ("old", "new")] == [1, 0]


def test_a_sheet_needs_no_baseline_where_every_choice_exits_alike(sheet):
    comparison = compare(sheet({"old": "1100" * 5, "new": "1010" * 5}))
    assert (comparison.exit_code, comparison.needs_baseline) == (0, False)


def test_power_asks_for_a_baseline_only_where_the_size_depends_on_it(sheet):
    assert plan_power(sheet(BEHIND), gap=0.1) == plan_power(sheet(BEHIND), gap=0.1, baseline="new")
    with pytest.raises(RefractalError, match="name it with --baseline"):
        plan_power(sheet(BEHIND | {"third": "10" * 10}), gap=0.1)


@pytest.mark.parametrize(
    ("source", "exit_code"),
    [
        ({"files": [{"format": "CSV"}]}, 2),
        ({"files": [{"format": "CSV"}] * 2}, 2),
        ({"files": [{"format": "CSV"}] * 2, "baseline": "old"}, 1),
        ({"files": [{"format": "vla-eval"}] * 2}, 1),
        ({"files": ["mine.log"]}, 1),
        ({}, 1),
    ],
)
def test_only_a_sheet_loses_a_baseline_that_was_not_recorded(
    episodes, write_results, source, exit_code
):
    rows = [row | {"params": f'{{"scenario": "{row["unit_id"]}"}}'} for row in episodes(BEHIND)]
    assert compare(write_results(rows, source=source)).exit_code == exit_code
