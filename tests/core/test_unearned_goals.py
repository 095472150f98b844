"""A goal that the reset or a perturbation meets is no success of the policy's."""

import json
import random

import numpy as np
import pytest
from toy_bench import PLUGINS, Recorder, at, rail, rails

from refractal import WorldEffect
from refractal.catalog.schema import Phase, Scene, Success, Task, Threshold
from refractal.loop.lift import Lifted
from refractal.loop.loop import run_episodes
from refractal.loop.opening import load_effects
from refractal.loop.trial import Setup, Trial

NEAR = {"body": "puck", "target": "goal", "within": 0.01}


def x_of(world):
    return world.get_body_pose("puck")[0]


def arrived(world):
    return abs(x_of(world) - 1) <= 0.01


class Arrived:
    def __call__(self, world):
        return arrived(world)


class AllArrived:
    def holds_batch(self, worlds, report):
        return (abs(worlds.get_body_pose_batch("puck")[:, 0] - 1) <= 0.01) & ~report.terminated


class Teleport(WorldEffect):
    """Moves the puck with no primitive."""

    def read(self, world):
        return [x_of(world)]

    def start(self, context):
        context.world.model.x["puck"] = 1.0


def play(episodes, predicate, arguments=None, worlds=None, speed=0.25, **task):
    """The outcomes of episodes given as `(start, *perturbations)`, with the goal at 1."""
    target = predicate if ":" in predicate else f"{__name__}:{predicate}"
    used = [p for _, *own in episodes for p in own if p.type != "teleport"]
    fields = {"id": "t", "scene": "s", "instruction": "", "max_steps": 6, **task}
    setup = Setup(
        scene=Scene(id="s", engine="toy", model="rail.txt"),
        task=Task(predicate=target, predicate_args=arguments or {}, **fields),
        policy=Recorder(speed),
        effects=load_effects(used, PLUGINS) | {"teleport": Teleport},
    )
    trials = [
        Trial(params=json.dumps({"puck.x": x}), seed=seed, perturbations=(*own,))
        for seed, (x, *own) in enumerate(episodes)
    ]
    outcomes = run_episodes(worlds or Lifted([rail()]), setup, trials)
    return sorted(outcomes, key=lambda outcome: outcome.trial.seed)


def ends(outcomes):
    return [(outcome.verdict(None)[0], outcome.ending.steps) for outcome in outcomes]


def shift(step, by):
    return at(step, "displace_body", "puck", delta=[by, 0, 0])


@pytest.mark.parametrize(
    "worlds", [lambda: Lifted([rail()]), lambda: Lifted([rail(), rail()]), lambda: rails(3)]
)
@pytest.mark.parametrize(
    "goal", [["arrived"], ["Arrived"], ["AllArrived"], ["refractal.predicates:body_near", NEAR]]
)
def test_a_goal_that_no_action_met_is_refused(worlds, goal):
    cases = [
        ((0.5,), (True, 2)),
        ((1,), (None, 0)),
        ((0,), (True, 4)),
        ((0, shift(0, 1)), (None, 0)),
        ((0, shift(2, 0.5)), (None, 2)),
        ((0, shift(2, 0.25)), (True, 3)),
        ((0, shift(1, -0.25), shift(3, 0.5)), (None, 3)),
        ((0, shift(1, 0.75), shift(1, -0.5)), (True, 3)),
        ((0, at(1, "teleport")), (None, 1)),
        ((-2, shift(5, 0.25)), (False, 6)),
    ]
    outcomes = play([episode for episode, _ in cases], *goal, worlds=worlds())
    assert ends(outcomes) == [expected for _, expected in cases]
    assert "already holds at the reset" in outcomes[1].ending.detail
    assert "straight after displace_body on puck" in outcomes[4].ending.detail


def test_a_goal_of_staying_is_left_alone():
    near = "refractal.predicates:body_near"
    assert ends(play([(1,)], near, NEAR | {"for_steps": 3}, speed=0)) == [(True, 3)]
    rule = Success(all_of=(Threshold(metric="x", at_least=0),))
    assert ends(play([(1,)], near, NEAR, speed=0, success=rule)) == [(True, 1)]


def test_a_benchmarks_own_success_is_left_alone():
    (world := rail()).reports_success = True
    own = "refractal.predicates:from_benchmark"
    assert ends(play([(1,), (0, shift(0, 1))], own, None, Lifted([world]), 0)) == [(True, 1)] * 2


class Stays:
    def __init__(self, seen):
        self.seen, self.streak = seen, 0

    def __call__(self, world):
        self.seen.append(world.steps)
        self.streak = (self.streak + 1) * arrived(world)
        return self.streak >= 3


def test_the_judging_instance_is_asked_once_a_step_and_keeps_its_count():
    arguments = {"seen": []}
    outcomes = play([(1,), (1, shift(2, 0.001))], "Stays", arguments, speed=0)
    assert ends(outcomes) == [(True, 3)] * 2
    assert arguments["seen"] == [1, 2, 3] * 2


class Moved:
    first = None

    def __call__(self, world):
        self.first = x_of(world) if self.first is None else self.first
        return abs(x_of(world) - self.first) > 0.1


def test_a_displacement_is_seen_by_a_goal_that_remembers_the_start():
    outcomes = play([(0, shift(3, 0.5)), (0, shift(0, 0.5))], "Moved", speed=0)
    assert ends(outcomes) == [(None, 3), (False, 6)]


def last_action(world):
    return world.actions[-1][0] > 0


def test_a_predicate_that_needs_a_step_to_read_goes_on_working():
    assert ends(play([(0,), (0, shift(0, 1))], "last_action")) == [(True, 1)] * 2


DRAWS = []


class Noisy(type(rail())):
    def reset(self, start):
        super().reset(start)
        self.rng = start.rng


def draws(world):
    drawn = random.random(), np.random.random(), world.rng.random()
    DRAWS.extend([drawn] * bool(world.steps))
    return False


def test_asking_moves_no_random_stream():
    DRAWS.clear(), random.seed(1), np.random.seed(1)
    play([(0, shift(0, 0.5))], "draws", worlds=Lifted([rail(Noisy)]), max_steps=2)
    streams = random.Random(1), np.random.RandomState(1), Trial(params="").stream("world")
    streams[2].normal()  # the reset's own draw
    assert [tuple(each.random() for each in streams) for _ in range(2)] == DRAWS


def past_half(world):
    return x_of(world) >= 0.5


def test_a_phase_that_no_action_reached_has_no_outcome():
    phases = (Phase(name="half", predicate=f"{__name__}:past_half"),)
    episodes = [(0.5,), (0,), (-2,), (0, shift(1, 0.25)), (0, shift(3, -1), shift(4, 0.5))]
    outcomes = play(episodes, "arrived", phases=phases)
    assert [outcome.phases["half"] for outcome in outcomes] == [None, True, False, None, True]
    assert [success for success, _ in ends(outcomes)] == [True, True, False, True, True]


def test_a_run_goes_on_past_many_scenarios_that_start_in_the_goal(toy):
    del toy.tasks[1]
    toy.run["seeds"] = 1
    toy.sets[0]["params"] = {"puck.x": {"choices": [1 + n / 1000 for n in range(60)] + [0.5]}}
    rows = toy.rows()
    refused = rows.filter(error_kind="refused", attempt=1, steps=0)
    assert (len(refused), refused["success"].null_count()) == (120, 120)
    assert rows.drop_nulls("success")["params"].to_list() == ['{"puck.x":0.5}'] * 2
