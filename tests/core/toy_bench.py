"""Perturbed episodes on the toy engine, straight through the loop, with no catalog or files."""

import copy
import json
from pathlib import Path

import numpy as np
from doubles import toy_engine

from refractal import Interface, Placement, Plugins
from refractal.catalog.schema import Perturbation, Scene, Task
from refractal.loop.lift import Lifted
from refractal.loop.loop import run_episodes
from refractal.loop.opening import load_effects
from refractal.loop.trial import Setup, Trial

PLUGINS = Plugins()
# The toy engine asks only that its model be a text file.
MODEL = Path(__file__)
CAMERAS = ("front", "wrist")


def at(step, effect, target=None, until=None, **args):
    return Perturbation(type=effect, target=target, at_step=step, until_step=until, args=args)


class Recorder:
    """Pushes at one speed, and keeps what it was sent as `seen[seed][step]`."""

    def __init__(self, speed=0.1, chunk=None):
        self.speed, self.chunk, self.seen, self.instructions = speed, chunk, {}, {}

    def act(self, observation, episode):
        self.seen.setdefault(episode.seed, {})[episode.step] = copy.deepcopy(observation)
        self.instructions[episode.seed, episode.step] = episode.instruction
        action = np.array([self.speed, episode.step + 1.0])
        return action if self.chunk is None else np.tile(action, (self.chunk, 1))

    def pucks(self, seed=0):
        return [observation["states"][0] for observation in self.seen[seed].values()]


class BatchRecorder:
    def __init__(self, **options):
        self.one = Recorder(**options)
        self.seen, self.instructions = self.one.seen, self.one.instructions

    def act_batch(self, observations, episodes):
        return np.array(
            [
                self.one.act(
                    {
                        "states": observations["states"][row],
                        "images": {k: v[row] for k, v in observations["images"].items()},
                        "task_description": observations["task_description"][row],
                    },
                    episode,
                )
                for row, episode in enumerate(episodes)
            ]
        )


class Logged(toy_engine.Rail):
    """Keeps the action and the model of each step of its latest episode."""

    def reset(self, start):
        super().reset(start)
        self.actions, self.models = [], []

    def step(self, action, observe):
        self.actions.append(action.tolist())
        self.models.append(copy.deepcopy(self.model))
        return super().step(action, observe)


def rail(cls=Logged):
    return cls(MODEL, cameras=CAMERAS)


def rails(width):
    return toy_engine.Rails(MODEL, Placement(width=width), cameras=CAMERAS)


def play_all(worlds, lists, policy=None, steps=6, params=None, interface=None, effects=None):
    """One episode for each list of perturbations, with its position as the seed."""
    known = [p for each in lists for p in each if p.type not in (effects or {})]
    setup = Setup(
        scene=Scene(id="rail", engine="toy", model="rail.txt", resource_shape=()),
        task=Task(
            id="push",
            scene="rail",
            instruction="Push.",
            predicate="refractal.predicates:never",
            max_steps=steps,
        ),
        policy=policy or Recorder(),
        interface=interface or Interface(),
        effects=load_effects(known, PLUGINS) | (effects or {}),
    )
    trials = [
        Trial(params=json.dumps(params(seed) if params else {}), seed=seed, perturbations=(*each,))
        for seed, each in enumerate(lists)
    ]
    return sorted(run_episodes(worlds, setup, trials), key=lambda outcome: outcome.trial.seed)


def play(*perturbations, world=None, **options):
    return play_all(Lifted([world or rail()]), [perturbations], **options)[0]


def column(outcome, *keys):
    rows = [tuple(receipt[key] for key in keys) for receipt in outcome.receipts]
    return rows if len(keys) > 1 else [row[0] for row in rows]
