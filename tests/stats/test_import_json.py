"""Importing vla-eval's and LeRobot's result files."""

import json
import os
import random
from pathlib import Path

import pytest
from vla_eval.results import ResultCollector

from refractal import RefractalError
from refractal_stats import compare, import_results


def current(word, task="lift", benchmark="Bench", first=0, **config):
    """Written by vla-eval itself. A letter an episode: 1, 0, or E for its server timing out."""
    collector = ResultCollector(benchmark, metric_keys={"success": "mean"})
    for number, letter in enumerate(word, first):
        episode = {"episode_id": number, "metrics": {"success": letter == "1"}, "steps": 9}
        collector.record(task, episode | ({"failure_reason": "timeout"} if letter == "E" else {}))
    return json.loads(collector.to_json({"params": {"seed": 7}, **config}))


def older(word):
    episodes = [
        {"episode_id": f"lift_ep{number}", "success": letter == "1"}
        | ({"failure_reason": "timeout"} if letter == "E" else {})
        for number, letter in enumerate(word)
    ]
    tasks = [{"task": "lift", "episodes": episodes[::-1]}]
    return {"benchmark": "Bench", "config": {"params": {"seed": 7}}, "tasks": tasks}


def edited(document, **fields):
    document["tasks"][0]["episodes"][0].update(fields)
    return document


def per_episode(word, seed=1000):
    episodes = [
        {"episode_ix": i, "sum_reward": 1.5, "success": c == "1", "seed": seed and seed + i}
        for i, c in enumerate(word)
    ]
    return {"per_episode": episodes, "aggregated": {"pc_success": float("nan")}}


def per_task(*words):
    tasks = [
        {"task_group": "suite", "task_id": i, "metrics": {"successes": [c == "1" for c in word]}}
        for i, word in enumerate(words)
    ]
    return {"per_task": tasks, "per_group": {}, "overall": {}}


def as_written_by(version, word, seed=1000, group="libero_goal"):
    """One task, with the keys that that version of LeRobot gives it."""
    (task,) = per_task(word)["per_task"]
    if version >= "0.7.0":
        task |= {"n_episodes": len(word), "n_success": word.count("1")}
    if version >= "0.7.1":
        task["metrics"]["per_episode"] = per_episode(word, seed)["per_episode"]
    return {"per_task": [task | {"task_group": group}]}


@pytest.fixture
def load(tmp_path_factory):
    """Each checkpoint has a document, a text or a list of them, given by a wildcard."""

    def run(ignore_seeds=False, same_starts=False, allow_changes=False, **arms):
        folder = tmp_path_factory.mktemp("import")
        for name, documents in arms.items():
            for i, each in enumerate(documents if isinstance(documents, list) else [documents]):
                text = each if isinstance(each, str) else json.dumps(each)
                (folder / f"{name}{i}.json").write_text(text)
        sources = [(name, folder / f"{name}*.json") for name in arms]
        options = {"same_starts": same_starts, "allow_changes": allow_changes}
        return compare(
            import_results(folder / "out", sources, ignore_seeds=ignore_seeds, **options)
        )

    return run


def paired(comparison):
    (each,) = comparison.comparisons
    return each.units, each.pairs, each.cross_checks.wins, each.cross_checks.losses


def says(comparison, text):
    return any(text in warning for warning in comparison.warnings)


@pytest.mark.parametrize("first", [older, current])
@pytest.mark.parametrize("second", [older, current])
def test_vla_eval_pairs_by_episode_number_and_a_timeout_is_an_error(load, first, second):
    comparison = load(a=first("110001111111"), b=second("1E1100111111"))
    assert paired(comparison) == (11, 11, 2, 1)
    assert [(r.successes, r.errors) for r in comparison.checkpoints] == [(9, 0), (9, 1)]


def test_an_episode_without_an_outcome_is_an_error(load):
    comparison = load(a=edited(current("01"), metrics={}), b=current("11"))
    assert (comparison.checkpoints[0].rate, comparison.checkpoints[0].errors) == (1, 1)


def test_runs_under_several_seeds_share_their_scenarios(load):
    runs = [current("101", params={"seed": seed}) for seed in (1, 2)]
    assert paired(load(a=runs, b=runs[::-1]))[:2] == (3, 6)


def test_other_seeds_pair_only_when_told_to(load):
    arms = {"a": current("10"), "b": current("11", params={"seed": 0})}
    with pytest.raises(RefractalError, match=r"no scenario in common.*--ignore-seeds"):
        load(**arms)
    comparison = load(**arms, ignore_seeds=True)
    assert paired(comparison) == (2, 2, 1, 0)
    assert says(comparison, "Seeds were ignored")


def test_a_run_is_incomplete_until_it_has_all_its_shards(load):
    shards = [current("11", first=2 * i) | {"shard": {"id": i, "total": 2}} for i in range(2)]
    assert load(a=current("1010"), b=shards).complete
    partial = load(a=current("1010"), b=shards[:1])
    assert partial.exit_code == 3
    assert says(partial, "1 of the 2 shards")


@pytest.mark.parametrize("mark", [{"partial": True}, {"merge_info": {"shards_missing": [3]}}])
def test_a_run_that_vla_eval_gave_up_has_no_verdict(load, mark):
    assert load(a=current("10"), b=current("11") | mark).verdict == "incomplete"


def test_tasks_that_share_a_name_stay_apart(load):
    suites = [current("10", benchmark="Near"), current("01", benchmark="Far")]
    comparison = load(a=suites, b=suites[::-1])
    assert paired(comparison) == (4, 4, 0, 0)
    assert [task.id for task in comparison.tasks] == ["Near: lift", "Far: lift"]
    twins = [edited(current(word), task_idx=index) for index, word in enumerate("10")]
    assert paired(load(a=twins, b=twins[::-1])) == (2, 2, 0, 0)


@pytest.mark.parametrize(
    ("one", "two", "named"),
    [
        ({"max_steps": 220}, {"max_steps": 600}, "max_steps 220"),
        ({}, {"max_steps": 600}, "max_steps unset"),
        ({"mode": "sync"}, {"mode": "live"}, 'mode "sync"'),
        ({"mode": "live", "hz": 5}, {"mode": "live", "hz": 50}, "hz 5"),
        ({}, {"params": {"seed": 7, "env_seed": 0}}, "params.env_seed unset"),
    ],
)
def test_a_setting_that_may_change_the_task_is_refused(load, one, two, named):
    arms = {"a": current("10", **one), "b": current("11", **two)}
    with pytest.raises(RefractalError, match=f"has the {named} and .*--allow-changes"):
        load(**arms)
    assert says(load(**arms, allow_changes=True), f"{named} or")


def test_what_a_policy_is_shown_may_differ(load):
    own = {"params": {"seed": 7, "send_state": True}, "hz": 50, "new_in_this_version": 1}
    assert says(load(a=current("10", hz=5), b=current("11", **own)), "send_state unset or true")
    assert not says(load(a=current("10"), b=current("11", episodes_per_task=2)), "settings")


def test_lerobot_pairs_by_seed_where_it_has_seeds(load):
    comparison = load(a=per_episode("0011"), b=per_episode("1000", seed=1002))
    assert paired(comparison) == (2, 2, 0, 1)
    assert not says(comparison, "position")


@pytest.mark.parametrize(
    "arms",
    [
        {"a": per_task("110"), "b": per_task("011")},
        {"a": per_episode("110"), "b": per_task("011")},
        {"a": per_episode("110", None), "b": per_episode("011")},
        {"a": per_episode("110", 5), "b": per_episode("011"), "ignore_seeds": True},
    ],
)
def test_lerobot_otherwise_pairs_by_position_and_says_so(load, arms):
    comparison = load(**arms)
    assert paired(comparison) == (3, 3, 1, 1)
    assert says(comparison, "paired by position")


def test_lerobot_seeds_under_a_task_name_its_starts(load):
    a, b = (as_written_by("0.7.1", *each, "easy") for each in (("0011", 1000), ("1000", 1002)))
    comparison = load(a=a, b=b)
    assert paired(comparison) == (2, 2, 0, 1)
    assert not says(comparison, "position")
    with pytest.raises(RefractalError, match=r"has the seed 1002, where .* has 1000"):
        load(a=a, b=b, c=as_written_by("0.7.0", "1111", group="easy"))
    a["per_task"][0]["metrics"]["successes"][0] = True
    with pytest.raises(RefractalError, match="successes and per_episode give different"):
        load(a=a, b=b)


def test_a_libero_episode_is_its_position_and_its_seed(load):
    def run(word, seed=1000):
        return as_written_by("0.7.1", word, seed)

    assert paired(load(a=run("110"), b=run("011"))) == (3, 3, 1, 1)
    with pytest.raises(RefractalError, match="no scenario in common"):
        load(a=run("110"), b=run("011", 1001))
    both = [run("110"), run("100", 2000)]
    assert paired(load(a=both, b=both[::-1]))[:2] == (3, 6)


@pytest.mark.parametrize("version", ["0.7.0", "0.7.1"])
def test_libero_has_only_fifty_starts(load, version):
    comparison = load(a=as_written_by(version, "10" * 60), b=as_written_by(version, "1" * 120))
    assert paired(comparison)[:2] == (50, 120)


def test_libero_is_paired_only_if_the_starts_were_equal(load):
    def starts(version, word):
        """With a batch of one. Before 0.6.1, a success resets the environment once more."""
        extra = [version < "0.7" and letter == "1" for letter in word]
        return [position + sum(extra[:position]) for position in range(len(word))]

    rng, seen = random.Random(0), set()
    for _ in range(24):
        runs = [(rng.choice(["0.5.1", "0.7.0"]), f"{rng.getrandbits(3):03b}") for _ in "ab"]
        arms = dict(zip("ab", (as_written_by(*run) for run in runs), strict=True))
        seen.add(alike := starts(*runs[0]) == starts(*runs[1]))
        if alike:
            assert paired(load(**arms))[:2] == (3, 3)
            continue
        with pytest.raises(RefractalError, match=r"successes\[[01]\]: .*--same-starts"):
            load(**arms)
    assert seen == {True, False}


def test_libero_tasks_that_ran_as_one_batch_pair_by_position(load):
    a, b = (as_written_by("0.5.1", word) for word in ("110", "011"))
    comparison = load(a=a, b=b, same_starts=True)
    assert paired(comparison) == (3, 3, 1, 1)
    assert says(comparison, "when the task is one batch")


def test_lerobot_tasks_may_finish_in_any_order(load):
    shuffled = per_task("11", "00")
    shuffled["per_task"].reverse()
    assert paired(load(a=per_task("11", "00"), b=shuffled)) == (4, 4, 0, 0)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (edited(current("1"), metrics={"success": 0.5}), r"episodes\[0\].metrics.success: .* 0.5"),
        (edited(older("1"), success="false"), "should be true or false"),
        (edited(current("1"), metrics={"score": 3}), "no episode has a success"),
        (edited(current("1"), episode_id="first"), "episode_id: should be a number"),
        (edited(current("1"), episode_id=float("nan")), "episode_id: should be a whole number"),
        (edited(current("11"), episode_id=1), r"episodes\[1\]: .* also at .*episodes\[0\]"),
        ([current("1"), current("1")], "only once"),
        (current("1", throughput_mode=True), "throughput_mode"),
        (current("1", params={}), "has no seed"),
        (current("1", params={"seed": 7, "suite": "goal"}), "only share names"),
        ({"tasks": [{"task": "lift", "success_rate": 0.9}]}, r"tasks\[0\].episodes: .* missing"),
        ({"tasks": [3]}, "should be an object"),
        ({"tasks": []}, "holds no episodes"),
        ({"overall": {"pc_success": 80}}, "neither a vla-eval result"),
        ({"per_episode": [{"seed": 1}]}, r"per_episode\[0\].success"),
        (per_task("1"), "files of one kind"),
        ('{\n"tasks": [', "json:2: not valid JSON"),
        ('{"tasks": [], "tasks": []}', "'tasks' twice"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_an_unclear_file_is_refused_at_its_place(load, document, message):
    with pytest.raises(RefractalError, match=message):
        load(a=current("1", params={"seed": 7, "suite": "spatial"}), b=document)


def test_a_json_file_needs_a_checkpoint_id(tmp_path):
    (file := tmp_path / "eval_info.json").write_text(json.dumps(per_task("1")))
    with pytest.raises(RefractalError, match="give it as ID="):
        import_results(tmp_path, [file])


class TestPublishedResults:
    """vla-eval's LIBERO-Spatial runs, in `$REFRACTAL_TEST_DATA/vla-eval`."""

    __test__ = bool(os.environ.get("REFRACTAL_TEST_DATA"))

    @pytest.fixture
    def published(self):
        folder = Path(os.environ["REFRACTAL_TEST_DATA"], "vla-eval")
        return {name: (folder / f"{name}.json").read_text() for name in ("xvla", "pi0", "oft")}

    def test_all_three_are_counted_as_published(self, load, published):
        counts = [(r.successes, r.episodes, r.errors) for r in load(**published).checkpoints]
        assert counts == [(490, 500, 0), (463, 470, 30), (486, 500, 0)]

    def test_timeouts_that_could_hide_a_regression_leave_no_verdict(self, load, published):
        comparison = load(xvla=published["xvla"], pi0=published["pi0"])
        (each,) = comparison.comparisons
        assert (comparison.exit_code, each.verdict, each.units) == (2, "inconclusive", 470)
        assert (each.difference, *each.interval) == pytest.approx((0.004, -0.014, 0.023), abs=5e-4)
        worst = each.worst_case
        assert (worst.difference, *worst.interval) == pytest.approx(
            (-0.054, -0.082, -0.029), abs=5e-4
        )
        assert says(comparison, "could change the verdict")
