"""Scenarios that are one trial many times over count once, and no others do."""

import json

import pytest

from refractal_stats import compare, import_results
from refractal_stats.views import junit

APART = {"old": "0" * 30, "new": "1" * 30}


def alike(rows):
    """Each seed has one start, and each checkpoint ends in one state from it."""
    return [
        row
        | {"start_digest": f"start{row['seed']}"}
        | {"final_digest": f"{row['checkpoint_id']}{row['seed']}"}
        for row in rows
    ]


def test_thirty_copies_of_a_trial_say_what_one_does(episodes, write_results):
    rows = alike(episodes(APART) + episodes(APART, seed=1))
    copies = compare(write_results(rows))
    one = compare(write_results([row for row in rows if row["unit_id"] == "unit0"]))
    assert (copies.comparisons[0].units, copies.verdict, copies.exit_code) == (1, "inconclusive", 2)
    assert copies.comparisons[0].interval == one.comparisons[0].interval
    assert [each.interval for each in copies.checkpoints] == [e.interval for e in one.checkpoints]
    assert "count once (30 as 1 on lift)" in copies.sentence


@pytest.mark.parametrize("index", [0, 29, -1], ids=["old", "last of old", "new at seed 1"])
def test_one_episode_that_ends_elsewhere_keeps_all_apart(episodes, write_results, index):
    rows = alike(episodes(APART) + episodes(APART, seed=1))
    rows[index]["final_digest"] = "elsewhere"
    comparison = compare(write_results(rows))
    assert (comparison.comparisons[0].units, comparison.repeats) == (30, ())


def test_failures_that_end_alike_are_not_merged_into_a_higher_rate(episodes, write_results):
    rows = episodes(dict.fromkeys(APART, "1" * 10 + "0" * 20), start_digest="same")
    rows = [row if row["success"] else row | {"final_digest": "on the floor"} for row in rows]
    old, _ = compare(write_results(rows)).checkpoints
    assert (old.units, old.rate) == (30, pytest.approx(1 / 3))


@pytest.mark.parametrize("kept", ["start_digest", "final_digest"])
def test_one_start_or_one_ending_alone_merges_nothing(episodes, write_results, kept):
    rows = episodes(APART, **{kept: "same"})
    assert compare(write_results(rows)).comparisons[0].units == 30


def test_only_the_task_that_repeats_is_merged(episodes, write_results):
    rows = alike(episodes(APART)) + episodes({"old": "1" * 30, "new": "0" * 30}, "pour")
    comparison = compare(write_results(rows))
    assert [task.comparisons[0].units for task in comparison.tasks] == [1, 30]
    assert comparison.comparisons[0].difference == pytest.approx(-29 / 30)


@pytest.mark.parametrize(("drift", "units"), [(1e-6, 1), (1e-4, 30)])
def test_states_within_an_engines_tolerance_are_one(episodes, write_results, drift, units):
    rows = [
        row
        | {"start_state": [0.5], "tolerance": 1e-3}
        | {"final_state": [row["success"] + drift * int(row["unit_id"][4:])]}
        for row in episodes(APART)
    ]
    assert compare(write_results(rows)).comparisons[0].units == units


@pytest.mark.parametrize(("name", "units"), [("init_state_index", 10), ("cube.mass", 30)])
def test_indexes_that_pick_one_start_are_one_scenario(episodes, write_results, name, units):
    rows = episodes(APART)
    for row in rows:
        number = int(row["unit_id"][4:])
        row |= {"params": json.dumps({name: number}), "start_digest": f"start{number % 10}"}
    assert compare(write_results(rows)).comparisons[0].units == units


def test_a_start_that_an_earlier_import_gave_five_tasks_counts_once(episodes, write_results):
    arms = {"old": "1100" * 10, "new": "1110" * 10}
    rows = [
        row
        | {"params": json.dumps({"scenario": row["unit_id"]})}
        | {"unit_id": f"{task}/{row['unit_id']}"}
        for task in "abcde"
        for row in episodes(arms, task)
    ]
    (found,) = compare(write_results(rows, source={"files": [{"format": "CSV"}]})).comparisons
    (once,) = compare(write_results(episodes(arms))).comparisons
    assert (found.units, found.interval) == (40, once.interval)


@pytest.mark.parametrize(("own_starts", "copies"), [(False, 1), (True, 5)])
def test_a_sheets_tasks_share_the_starts_that_they_name_alike(
    episodes, write_results, tmp_path, own_starts, copies
):
    arms = {"old": "1100" * 10, "new": "1110" * 10}
    lines = [
        f"{name},{task},{n},{letter}\n"
        for task in "abcde"
        for name, word in arms.items()
        for n, letter in enumerate(word)
    ]
    (sheet := tmp_path / "a.csv").write_text("checkpoint,task,scenario,success\n" + "".join(lines))
    results = import_results(tmp_path / "imported", [sheet], own_starts=own_starts)
    (found,) = compare(results, baseline="old").comparisons
    (plain,) = compare(
        write_results(episodes({n: w * copies for n, w in arms.items()}))
    ).comparisons
    assert (found.units, found.pairs, found.interval) == (40 * copies, 200, plain.interval)


@pytest.mark.parametrize("stored_by", ["0.1", "today"])
@pytest.mark.parametrize(("kept", "exit_code"), [(3, 2), (10, 0)])
def test_a_sheet_has_no_verdict_that_rests_on_what_its_names_mean(
    episodes, write_results, tmp_path, stored_by, kept, exit_code
):
    tasks = {f"t{n}": {"old": "11111", "new": str(int(n < kept)) * 5} for n in range(10)}
    rows = [
        row | {"params": json.dumps({"scenario": row["unit_id"]}), "unit_id": t + row["unit_id"]}
        for t, arms in tasks.items()
        for row in episodes(arms, t)
    ]
    lines = [
        f"{r['checkpoint_id']},{r['task_id']},{r['scenario_hash']},{r['success']}\n" for r in rows
    ]
    (sheet := tmp_path / "a.csv").write_text("checkpoint,task,scenario,success\n" + "".join(lines))

    def imported(**options):
        return compare(import_results(tmp_path / "imported", [sheet], **options), baseline="old")

    early = write_results(rows, source={"files": [{"format": "CSV"}]})
    unsaid = compare(early, baseline="old") if stored_by == "0.1" else imported()
    assert (unsaid.exit_code, unsaid.needs_starts) == (exit_code, bool(exit_code))
    assert (
        ("--own-starts" in unsaid.sentence) == ("<error" in junit.render(unsaid)) == bool(exit_code)
    )
    assert sum("50 count as 5 scenarios" in each for each in unsaid.warnings) == 1
    said = imported(own_starts=True), imported(shared_starts=True)
    assert [each.exit_code for each in said] == [int(kept < 10), 0]
    assert not any("--own-starts" in warning for each in said for warning in each.warnings)


@pytest.mark.parametrize(("starts", "said"), [(2, True), (30, False)])
def test_seeds_that_draw_one_start_keep_its_weight_and_are_named(
    episodes, write_results, starts, said
):
    rows = episodes({"old": "1" * 30, "new": "1" * 27 + "000"})
    for row in rows:
        seed = int(row["unit_id"][4:])
        start = seed if starts == 30 else seed < 27
        row |= {"params": json.dumps({"seed": seed}), "start_digest": f"start{start}"}
    comparison = compare(write_results(rows))
    assert (comparison.checkpoints[1].units, comparison.checkpoints[1].rate) == (30, 0.9)
    assert ("(30 drew 2 starts on lift)" in comparison.sentence) == said
    assert len(comparison.draws) == sum("same start" in w for w in comparison.warnings) == said
