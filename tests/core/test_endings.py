"""A scene's own ends: termination under a `success` rule, and its time limit."""

import shutil

import pytest
from toy_catalog import cli

import refractal
from refractal import CatalogError

TIMED = """
import attrs
import numpy as np
from toy_engine import Rail, Rails


class Timed(Rail):
    own_max_steps = 401

    def step(self, action, observe):
        return attrs.evolve(super().step(action, observe), truncated=self.steps == 5)


class AllTimed(Rails):
    own_max_steps = 401

    def step_batch(self, actions, live, observe):
        report = super().step_batch(actions, live, observe)
        late = np.array([getattr(rail, "steps", 0) == 5 for rail in self.rails])
        return attrs.evolve(report, truncated=late)


def lasted(world):
    return {"lasted": world.steps}
"""


@pytest.fixture(params=["Timed", "AllTimed"])
def toy(toy, request):
    """Its scenarios terminate after 2, 4 and 5 steps, or are truncated after 5. The rule asks 3."""
    toy.file("timed.py", TIMED)
    toy.scene["adapter"] = f"timed:{request.param}"
    toy.scene["metrics"] = [{"extractor": "timed:lasted", "produces": ["lasted"]}]
    toy.shape["envs_per_process"], toy.run["seeds"] = 2, 1
    toy.sets[0]["params"] = {"terminate_at": {"choices": [2, 4, 5, 9]}, "goal.x": {"value": 9}}
    del toy.tasks[1]
    toy.tasks[0]["success"] = {"all_of": [{"metric": "lasted", "at_least": 3}]}
    return toy


def verdicts(toy):
    return toy.rows().filter(checkpoint_id="new").select("success", "failure_reason").rows()


def test_the_task_says_whether_termination_fails_and_truncation_fails_nothing(toy):
    toy.tasks[0]["on_termination"] = "fail"
    assert verdicts(toy) == [(False, "terminated")] * 3 + [(True, None)]
    toy.tasks[0]["on_termination"] = "judge"
    assert verdicts(toy) == [(False, "metrics")] + [(True, None)] * 3


def test_a_predicate_that_holds_on_the_step_of_a_fall_does_not_hide_it(toy):
    toy.file("late.py", "def late(world):\n    return world.steps == 4")
    toy.tasks[0] |= {"predicate": "late:late", "predicate_args": {}, "on_termination": "fail"}
    expected = [(False, "terminated")] * 2 + [(True, None)] * 2
    assert verdicts(toy) == expected
    del toy.tasks[0]["success"]
    assert verdicts(toy) == expected


def test_a_rule_that_would_pass_an_unexplained_termination_stops_the_run(toy):
    result = cli("eval", toy.write(), "-j", "1")
    assert result.exit_code == 2
    assert "task near: the scene terminated an episode after" in result.stderr
    assert "`on_termination: fail`" in result.stderr
    rows = refractal.open_results(toy.results).episodes()
    assert [
        params for params in rows.filter(success=True)["params"] if '_at":9' not in params
    ] == []


def test_nothing_need_be_said_where_it_could_change_no_verdict(toy):
    toy.sets[0]["params"]["terminate_at"]["choices"] = [2, 9]
    assert verdicts(toy) == [(False, "metrics"), (True, None)]


def test_with_no_rule_a_truncated_episode_ran_out_of_time(toy):
    del toy.tasks[0]["success"]
    assert verdicts(toy) == [(False, "terminated")] * 3 + [(False, "timeout")]
    toy.tasks[0]["on_termination"] = "judge"
    with pytest.raises(CatalogError, match="on_termination: there is no success rule"):
        toy.build()


def test_the_default_budget_may_not_cut_a_longer_one_short(toy):
    toy.tasks[0]["max_steps"] = None
    with pytest.raises(CatalogError, match=r"tasks\.0\.max_steps: .* write `max_steps: 401`"):
        toy.build()
    toy.tasks[0]["max_steps"] = 400
    assert toy.plan().episode_count == 8


def test_nor_may_it_under_a_lock_that_was_never_checked(toy, monkeypatch):
    toy.tasks[0] |= {"max_steps": None, "on_termination": "fail"}
    monkeypatch.setattr("refractal.build.probing.SceneProbe._cut_short", lambda *_: ())
    result = cli("eval", toy.write(), "-j", "1")
    assert result.exit_code == 2
    assert "tasks.0.max_steps: left out" in result.stderr
    assert "write `max_steps: 401`" in result.stderr
    assert not list(toy.results.rglob("parts/*"))

    with monkeypatch.context() as earlier:
        earlier.setattr("refractal.worker.process.refuse_default_budgets", lambda *_: None)
        played = toy.rows()
    results = refractal.open_results(toy.results)
    assert refractal.replay_episode(results, played["episode_id"][0], render=False).mismatch is None
    toy.tasks[0]["max_steps"] = 400
    shutil.rmtree(toy.results)
    assert toy.rows()["episode_id"].equals(played["episode_id"])
