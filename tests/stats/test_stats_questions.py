"""Margins, gates, several checkpoints, and what stands beside the verdict."""

import json
import random

import pytest
from scipy.stats import binomtest
from statsmodels.stats.multitest import multipletests

from refractal import RefractalError
from refractal_stats import compare

CAVO = {
    "old": "1" * 59 + "0" * 6 + "1" * 16 + "0" * 80,
    "new": "1" * 59 + "1" * 6 + "0" * 16 + "0" * 80,
}


def warned(comparison, words):
    return any(words in warning for warning in comparison.warnings)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "exit_code"),
    [
        ("1" * 73, "1" * 73, "non_inferior", 0),
        ("1" * 72, "1" * 72, "inconclusive", 2),
        ("1" * 100, "0" * 6 + "1" * 94, "inconclusive", 2),
        ("1" * 100, "0" * 12 + "1" * 88, "worse", 1),
        ("1" * 1000, "0" * 20 + "1" * 980, "non_inferior", 0),
        ("0" * 10, "1" * 10, "better", 0),
    ],
    ids=["73 ties", "72 ties", "straddles", "beyond", "small real loss", "gain"],
)
def test_a_margin_is_judged_by_the_interval(episodes, write_results, old, new, verdict, exit_code):
    comparison = compare(write_results(episodes({"old": old, "new": new})), margin=0.05)
    assert (comparison.verdict, comparison.exit_code) == (verdict, exit_code)
    low, high = comparison.comparisons[0].interval
    assert (low > -0.05, high < -0.05) == (exit_code == 0, exit_code == 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": 5}, "5 points is 0.05"),
        ({"margin": 0}, "between 0 and 1"),
        ({"margin": float("nan")}, "between 0 and 1"),
        ({"gate": "anny"}, "did you mean any"),
        ({"dichotomy": "most"}, "unknown dichotomy"),
    ],
)
def test_a_senseless_option_is_refused(episodes, write_results, options, message):
    with pytest.raises(RefractalError, match=message):
        compare(write_results(episodes({"old": "10", "new": "11"})), **options)


def test_gate_any_lets_one_task_fail_a_candidate(episodes, write_results):
    rows = episodes({"old": "1" * 10, "new": "0" * 10}, task="lift")
    rows += episodes({"old": "0" * 10, "new": "1" * 10}, task="place")
    results = write_results(rows)
    assert compare(results).exit_code == 0
    gated = compare(results, gate="any")
    assert (gated.exit_code, gated.comparisons[0].verdict) == (1, "no_difference")
    assert "worse on lift, which fails the gate" in gated.sentence


def test_gate_any_does_not_pass_a_task_that_is_too_small_or_lost(episodes, write_results):
    rows = episodes({"old": "1" * 200, "new": "1" * 200})
    results = write_results(rows + episodes({"old": "11", "new": "11"}, task="place"))
    assert compare(results, margin=0.05).verdict == "non_inferior"
    assert compare(results, margin=0.05, gate="any").verdict == "inconclusive"
    results = write_results(rows + episodes({"old": "11", "new": "EE"}, task="place"))
    assert "no answer on place" in compare(results, gate="any").sentence


def test_the_published_table_has_its_values_through_compare(episodes, write_results):
    comparison = compare(write_results(episodes(CAVO)))
    (found,) = comparison.comparisons
    assert found.p == pytest.approx(0.033006, abs=5e-7)
    assert found.interval == pytest.approx((-0.1240, -0.0054), abs=5e-5)
    checks = found.cross_checks
    assert (checks.wins, checks.losses) == (6, 16)
    assert checks.mcnemar_p == pytest.approx(0.052479, abs=5e-7)
    # With one seed, flipping signs is the exact McNemar test.
    assert checks.sign_flip_p == pytest.approx(0.052479, abs=0.005)
    assert checks.design_effect == pytest.approx(1)
    assert comparison.verdict == "worse"
    assert {each.passed: each.units for each in comparison.patterns} == {
        (): 80,
        ("old", "new"): 59,
        ("old",): 16,
        ("new",): 6,
    }


@pytest.mark.parametrize(("dichotomy", "wins"), [("any", 9), ("majority", 5), ("all", 2)])
def test_the_dichotomy_moves_mcnemar_and_never_the_gate(episodes, write_results, dichotomy, wins):
    seeds = ["111111111", "111110000", "110000000"]
    rows = [r for n, w in enumerate(seeds) for r in episodes({"old": "0" * 9, "new": w}, seed=n)]
    results = write_results(rows)
    (found,) = compare(results, dichotomy=dichotomy).comparisons
    assert (found.cross_checks.wins, found.cross_checks.losses) == (wins, 0)
    assert found.cross_checks.mcnemar_p == pytest.approx(binomtest(0, wins).pvalue)
    assert found.p == compare(results).comparisons[0].p


def test_copied_seeds_have_a_design_effect_of_their_number(episodes, write_results):
    rows = [row for seed in range(4) for row in episodes(CAVO, seed=seed)]
    checks = compare(write_results(rows)).comparisons[0].cross_checks
    assert checks.design_effect == pytest.approx(4, rel=0.01)
    once = compare(write_results(episodes(CAVO))).comparisons[0].cross_checks
    assert checks.bootstrap == once.bootstrap


def test_a_gap_that_only_sign_flip_finds_asks_for_scenarios(episodes, write_results):
    rows = episodes({"old": "1" * 20, "new": "0" * 10 + "1" * 10})
    rows += [r for n in range(1, 5) for r in episodes({"old": "1" * 20, "new": "1" * 20}, seed=n)]
    comparison = compare(write_results(rows))
    assert comparison.verdict == "no_difference"
    assert warned(comparison, "More scenarios will settle it; more seeds will not")


def test_the_detectable_gap_solves_the_sample_size_formula(episodes, write_results):
    arms = {"old": "1100" * 50, "new": "1010" * 50}
    gap = compare(write_results(episodes(arms))).comparisons[0].detectable
    assert (1.96 + 0.8416) ** 2 * (100 / 199) / gap**2 + 2 / gap == pytest.approx(200, abs=0.1)
    assert (
        compare(write_results(episodes({"a": "11", "b": "11"}))).comparisons[0].detectable is None
    )


def test_checkpoints_share_a_letter_unless_they_were_told_apart(episodes, write_results):
    passes = {"low": 10, "top": 20, "middle": 15, "none": 0}
    arms = {name: ("1" * n).ljust(30, "0") for name, n in passes.items()}
    arms["middle"] = "1" * 13 + "0" * 7 + "1" * 2 + "0" * 8
    comparison = compare(write_results(episodes(arms)))
    assert comparison.letters == {"top": "a", "middle": "ab", "low": "b", "none": "c"}
    assert [each.candidate for each in comparison.comparisons] == ["top", "middle", "none"]


def test_errors_are_played_out_against_the_candidate_and_for_it(episodes, write_results):
    def found(old, new):
        return compare(write_results(episodes({"old": old, "new": new})))

    comparison = found("1" * 20 + "EE" + "1111" + "E", "1" * 20 + "01" + "EEEE" + "E")
    (errored,) = comparison.comparisons
    (worst,) = found("1" * 20 + "11" + "1111" + "1", "1" * 20 + "01" + "0000" + "0").comparisons
    (best,) = found("1" * 20 + "00" + "1111" + "0", "1" * 20 + "01" + "1111" + "1").comparisons
    for case, same in ((errored.worst_case, worst), (errored.best_case, best)):
        assert (case.interval, case.verdict) == (same.interval, same.verdict)
    assert comparison.exit_code == 2
    assert warned(comparison, "could change the verdict: if all had gone against new")
    assert comparison.sentence.endswith("which could change the verdict.")


def test_errors_too_few_to_matter_are_said_to_be(episodes, write_results):
    comparison = compare(write_results(episodes({"old": "0" * 30, "new": "E" + "1" * 29})))
    assert warned(comparison, "could not change the verdict")
    assert "could change" not in comparison.sentence


def test_scenes_have_their_own_rates(episodes, write_results):
    rows = episodes({"old": "1100", "new": "1110"})
    shelf = episodes({"old": "00", "new": "01"}, task="stow", scene_id="shelf")
    rows += [row | {"unit_id": f"shelf-{row['unit_id']}"} for row in shelf]
    scenes = compare(write_results(rows)).scenes
    assert {scene.id: [each.rate for each in scene.checkpoints] for scene in scenes} == {
        "shelf": [0, 0.5],
        "table": [0.5, 0.75],
    }


def test_phases_and_reasons_count_only_episodes_with_an_outcome(episodes, write_results):
    rows = episodes({"old": "1000", "new": "110E"})
    for row, reason in zip(
        rows, ["", "timeout", "timeout", "diverged", "", "", "timeout", ""], strict=True
    ):
        row["failure_reason"] = reason or None
        row["phase_outcomes"] = {"reach": reason != "diverged", "lift": not reason, "wave": None}
    comparison = compare(write_results(rows))

    def shares(found):
        return [(each.name, each.checkpoint, each.count, each.episodes) for each in found]

    assert shares(comparison.phases) == [
        ("reach", "old", 3, 4),
        ("reach", "new", 3, 3),
        ("lift", "old", 1, 4),
        ("lift", "new", 2, 3),
    ]
    assert shares(comparison.failure_reasons) == [
        ("timeout", "old", 2, 4),
        ("timeout", "new", 1, 3),
        ("diverged", "old", 1, 4),
        ("diverged", "new", 0, 3),
    ]


def with_parameters(rows):
    for row in rows:
        n = int(row["unit_id"].removeprefix("unit"))
        row["params"] = json.dumps({"x": n / 100, "colour": "rgb"[n % 3], "size": [1, 2]})
    return rows


def test_the_region_in_which_the_arms_differ_comes_first(episodes, write_results):
    rows = with_parameters(episodes({"old": "1" * 60, "new": "1" * 40 + "0" * 20}))
    region = compare(write_results(rows)).exploratory_regions[0]
    assert (region.parameter, region.low, region.high) == ("x", 0.4, 0.59)
    assert (region.comparison.difference, region.elsewhere) == (-1, 0)
    rows = with_parameters(episodes({"old": "1" * 60, "new": "101" * 20}))
    region = compare(write_results(rows)).exploratory_regions[0]
    assert (region.parameter, region.low, region.high) == ("colour", "g", "g")


def test_scattered_disagreements_make_no_region(episodes, write_results):
    rows = with_parameters(episodes({"old": "1100" * 15, "new": "1010" * 15}))
    assert compare(write_results(rows)).exploratory_regions == ()


@pytest.mark.parametrize("margin", [None, 0.1])
@pytest.mark.parametrize("seed", range(4))
def test_an_interval_leaves_out_its_line_exactly_when_its_label_says_so(
    episodes, write_results, margin, seed
):
    rng = random.Random(seed)
    arms = {"old": "1" * 30 + "0" * 10}
    for n in range(8):
        arms[f"new{n}"] = "".join(rng.choices("10", [30 - 2 * n, 2 * n + 1], k=30)) + "0" * 9 + "1"
    found = compare(write_results(episodes(arms)), margin=margin).comparisons
    rejected = multipletests([each.p for each in found], method="holm")[0]
    assert 0 < rejected.sum() < 8
    assert {each.confidence for each in found} == {1 - 0.05 / (8 if margin else 8 - rejected.sum())}
    line = -(margin or 0)
    assert [each.interval[1] < line for each in found] == [e.verdict == "worse" for e in found]
    if not margin:
        assert [each.verdict == "worse" for each in found] == list(rejected)


@pytest.mark.parametrize(("word", "warns"), [("1" * 39 + "0", True), ("1110" * 10, False)])
def test_seeds_near_the_ceiling_are_pointed_out(episodes, write_results, word, warns):
    rows = [r for seed in (0, 1) for r in episodes({"old": word, "new": word[::-1]}, seed=seed)]
    assert warned(compare(write_results(rows)), "seeds can lower the power") == warns
