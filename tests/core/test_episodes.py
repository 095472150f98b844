"""What an episode is: its verdict, its steps, and what cannot cross from one to another."""

import itertools
import json

import polars as pl
import pytest
from toy_catalog import same_rows

STEADY = """
import numpy as np


class Steady:
    '''Returns `action` on every call, in the form of `chunk` copies if that is set.'''

    def __init__(self, path, action=(0.25, 0.0), chunk=None, odd_at=None, odd=None):
        self.action, self.chunk, self.odd_at, self.odd = action, chunk, odd_at, odd

    def act(self, observation, episode):
        if episode.step == self.odd_at:
            return {"nan": [np.nan, 0.0], "short": [0.1], "none": None}[self.odd]
        return np.tile(self.action, (self.chunk, 1)) if self.chunk else self.action


class Ramp:
    '''Chunks of 0.01, 0.02 and 0.03, which it refuses to give at other steps than it expects.'''

    def __init__(self, path, every=3):
        self.every = every

    def act(self, observation, episode):
        calls = episode.memory["calls"] = episode.memory.get("calls", -1) + 1
        assert episode.step == calls * self.every
        return [[0.01, 0], [0.02, 0], [0.03, 0]]


class Together:
    '''The toy catalog's Seeker, in the array form.'''

    def __init__(self, path):
        from policy import Seeker

        self.one = Seeker(path)

    def act_batch(self, observations, episodes):
        states = observations["states"]
        return np.array([self.one.act({"states": s}, e) for s, e in zip(states, episodes)])
"""

MEETING = """
import time
from pathlib import Path


class Meeting:
    '''Notes each call of the second seed. With `wait` it keeps step with the other arm.'''

    def __init__(self, path, wait):
        self.path, self.wait = Path(path), wait

    def act(self, observation, episode):
        if episode.seed and episode.step:
            log, name = self.path.with_name("calls.txt"), self.path.stem
            with log.open("a") as calls:
                print(name, file=calls)
            until = time.monotonic() + self.wait
            while len(set(log.read_text().split())) < 2 and time.monotonic() < until:
                time.sleep(0.01)
        return [0.0, 0.0]
"""

SCORING = """
def where(world):
    return {"x": world.get_body_pose("puck")[0]}


class Steps:
    def __init__(self):
        self.count = 0

    def update(self, world):
        self.count += 1

    def result(self, world):
        return {"count": self.count}


def past(world, x):
    return world.get_body_pose("puck")[0] > x


def touchy(world):
    if world.get_body_pose("puck")[0] > 0.6:
        raise KeyError("elbow")
    return False
"""


@pytest.fixture
def one(toy):
    """One episode for each checkpoint: from 0 to the goal at 1, by a quarter a step."""
    toy.file("steady.py", STEADY)
    toy.file("scoring.py", SCORING)
    toy.scene["metrics"] = [
        {"extractor": "scoring:where", "produces": ["x"]},
        {"extractor": "scoring:Steps", "produces": ["count"]},
    ]
    del toy.tasks[1]
    toy.sets[0]["params"] = {"puck.x": {"value": 0}}
    toy.run["seeds"] = 1
    use(toy, "steady:Steady")
    return toy


def use(toy, server, **server_args):
    for checkpoint in toy.checkpoints:
        checkpoint.update(server=server, server_args=server_args)


def outcome(toy, *columns):
    (row,) = set(toy.rows().select(columns or ("success", "failure_reason", "steps")).rows())
    return row


def metrics(toy):
    return dict(toy.rows()["metrics"][0])


def test_an_episode_ends_on_the_step_that_meets_the_predicate(one):
    assert outcome(one) == (True, None, 4)
    assert metrics(one) == {"x": 1.0, "count": 4.0}


@pytest.mark.parametrize(("budget", "expected"), [(4, (True, None, 4)), (3, (False, "timeout", 3))])
def test_the_budget_is_a_number_of_actions(one, budget, expected):
    one.tasks[0]["max_steps"] = budget
    assert outcome(one) == expected


@pytest.mark.parametrize(
    ("param", "step", "expected"),
    [
        ("terminate_at", 2, (False, "terminated", 2)),
        ("terminate_at", 4, (True, None, 4)),
        ("diverge_at", 2, (False, "diverged", 2)),
        ("diverge_at", 4, (False, "diverged", 4)),
    ],
)
def test_a_world_that_ends_may_have_succeeded_and_one_that_diverges_never_has(
    one, param, step, expected
):
    one.sets[0]["params"][param] = {"value": step}
    assert outcome(one) == expected


@pytest.mark.parametrize("odd", ["nan", "short", "none"])
def test_an_invalid_action_is_the_policy_s_failure_and_is_not_applied(one, odd):
    use(one, "steady:Steady", odd_at=2, odd=odd)
    assert outcome(one, "success", "failure_reason", "steps", "error") == (
        (False, "invalid_action", 2, None)
    )


@pytest.mark.parametrize(
    ("budget", "rule", "expected"),
    [
        (3, {"metric": "x", "at_least": 0.75}, (True, None, 3)),
        (3, {"metric": "x", "at_least": 0.76}, (False, "metrics", 3)),
        (9, {"metric": "count", "at_most": 3}, (False, "metrics", 4)),
        (9, {"metric": "count", "at_most": 4}, (True, None, 4)),
    ],
)
def test_a_success_rule_decides_however_the_episode_ended(one, budget, rule, expected):
    one.tasks[0].update(max_steps=budget, success={"all_of": [rule]})
    assert outcome(one) == expected


def test_no_success_rule_saves_a_diverged_episode(one):
    one.tasks[0]["success"] = {"all_of": [{"metric": "count", "at_least": 0}]}
    one.sets[0]["params"]["diverge_at"] = {"value": 2}
    assert outcome(one) == (False, "diverged", 2)


def test_for_steps_needs_the_condition_on_that_many_steps_in_a_row(one):
    one.tasks[0]["predicate_args"].update(within=0.3, for_steps=3)
    assert outcome(one) == (True, None, 5)  # at 0.75, 1 and 1.25


def test_phases_record_how_far_an_episode_got(one):
    one.tasks[0]["max_steps"] = 2
    one.tasks[0]["phases"] = [
        {"name": "left", "predicate": "scoring:past", "predicate_args": {"x": 0.1}},
        {"name": "most", "predicate": "scoring:past", "predicate_args": {"x": 0.6}},
        {"name": "unjudged"},
    ]
    assert dict(one.rows()["phase_outcomes"][0]) == {"left": True, "most": False, "unjudged": None}


def test_the_scene_s_own_success_can_decide(one):
    one.scene["adapter_args"] = {"reports_success": True}
    one.tasks[0].update(predicate="refractal.predicates:from_benchmark", predicate_args={})
    assert outcome(one) == (True, None, 4)


def test_an_exception_is_an_error_after_three_tries_and_never_a_failure(one):
    one.tasks[0].update(predicate="scoring:touchy", predicate_args={})
    success, reason, attempt, error = outcome(one, "success", "failure_reason", "attempt", "error")
    assert (success, reason, attempt) == (None, None, 3)
    assert error.startswith("predicate scoring:touchy: KeyError: 'elbow' (in scoring.py, line")


@pytest.mark.parametrize(("played", "x"), [(3, 0.13), (2, 0.10), (1, 0.07)])
def test_a_chunk_is_played_in_order_for_as_long_as_the_interface_says(one, played, x):
    one.tasks[0]["max_steps"] = 7
    use(one, "steady:Ramp", every=played)
    for checkpoint in one.checkpoints:
        checkpoint["interface"] = {"chunk_steps": played}
    assert metrics(one)["x"] == pytest.approx(x)


@pytest.mark.parametrize("width", [1, 3])
def test_no_queued_action_or_memory_crosses_into_another_episode_or_slot(one, width):
    one.tasks[0]["max_steps"] = 7
    one.shape["envs_per_process"] = width
    one.sets[0]["params"]["terminate_at"] = {"choices": [1, 2, 4, 5, 7, 8]}
    use(one, "steady:Ramp")
    reached = {steps: dict(m)["x"] for steps, m in one.rows().select("steps", "metrics").rows()}
    assert reached == pytest.approx({1: 0.01, 2: 0.03, 4: 0.07, 5: 0.09, 7: 0.13})


@pytest.mark.parametrize("engine", ["toy", "toy-array"])
@pytest.mark.parametrize("server", ["policy:Seeker", "steady:Together"])
def test_batch_width_changes_no_row(toy, tmp_path, engine, server):
    toy.file("steady.py", STEADY)
    toy.scene["engine"] = engine
    toy.sets[0]["params"]["jitter"] = {"value": 0.1}
    use(toy, server)
    narrow = toy.rows(tmp_path / "narrow")
    toy.shape["envs_per_process"] = 4
    assert same_rows(narrow, toy.rows(tmp_path / "wide"))
    assert 0 < narrow["success"].sum() < len(narrow) == 40
    assert narrow["steps"].n_unique() > 3


def test_the_arms_of_a_pair_start_alike_and_seeds_differ(toy):
    toy.sets[0]["params"]["jitter"] = {"value": 0.1}
    rows = toy.rows()
    pairs = rows.group_by("task_id", "params", "seed").agg(pl.col("start_digest").n_unique())
    assert pairs["start_digest"].to_list() == [1] * 20
    assert rows["start_digest"].n_unique() == 20


def test_an_episode_alone_equals_itself_after_others(toy, tmp_path):
    toy.sets[0]["params"]["jitter"] = {"value": 0.1}
    crowd = toy.rows(tmp_path / "crowd")
    toy.sets[0]["params"]["puck.x"] = {"value": 0}
    alone = toy.rows(tmp_path / "alone")
    assert json.loads(alone["params"][0]) == {"puck.x": 0, "jitter": 0.1}
    assert same_rows(alone, crowd.filter(pl.col("episode_id").is_in(alone["episode_id"].implode())))


def test_concurrent_checkpoints_give_the_rows_of_serial_ones(toy, tmp_path):
    serial = toy.rows(tmp_path / "serial")
    toy.run["execution_mode"] = "concurrent"
    assert same_rows(serial, toy.rows(tmp_path / "concurrent"))


@pytest.mark.parametrize(("mode", "overlap"), [("serial", False), ("concurrent", True)])
def test_only_concurrent_checkpoints_overlap_within_a_worker(toy, mode, overlap):
    toy.file("meeting.py", MEETING)
    del toy.tasks[1]
    toy.run["execution_mode"] = mode
    toy.shape["envs_per_process"] = 3
    use(toy, "meeting:Meeting", wait=30 if overlap else 0)
    toy.rows()
    calls = (toy.root / "calls.txt").read_text().split()
    changes = sum(a != b for a, b in itertools.pairwise(calls))
    assert changes > 1 if overlap else changes == 1
