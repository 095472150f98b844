"""A small scene with one of everything, played straight through the loop on either engine."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np

from refractal import Interface, Placement, Plugins
from refractal.catalog.schema import Perturbation, Scene, Task
from refractal.loop.loop import run_episodes
from refractal.loop.opening import load_effects, open_scene
from refractal.loop.trial import Setup, Trial

HERE = Path(__file__).parent
PLUGINS = Plugins()
WIDTH = 4


def at(step, effect, target=None, until=None, **args):
    return Perturbation(type=effect, target=target, at_step=step, until_step=until, args=args)


class Drive:
    """Drives the sled at a speed that it takes all of the motor's force to reach."""

    def __init__(self, path=None):
        self.seen = []

    def act_batch(self, observations, episodes):
        self.seen.append(observations)
        return np.tile([2.0, 0.5], (len(episodes), 1))


def scene_of(engine, model="yard.xml", adapter=None, metrics=(), **args):
    return Scene(
        id="yard",
        engine=engine,
        model=str(model),
        adapter=adapter,
        adapter_args=args,
        metrics=metrics,
        resource_shape=(),
    )


def opened(scene, width=WIDTH, **placement):
    return closing(open_scene(scene, HERE, PLUGINS, Placement(width=width, **placement)))


def play(scene, episodes, width=WIDTH, policy=None, steps=8, interface=None, effects=None, **task):
    """The outcomes, in order, of episodes given as `(params, *perturbations)`."""
    known = [p for _, *own in episodes for p in own if p.type not in (effects or {})]
    task = {"predicate": "refractal.predicates:never", **task}
    setup = Setup(
        scene=scene,
        task=Task(id="drive", scene="yard", instruction="Drive.", max_steps=steps, **task),
        policy=policy or Drive(),
        interface=interface or Interface(),
        effects=load_effects(known, PLUGINS) | (effects or {}),
    )
    trials = [
        Trial(params=json.dumps(params), perturbations=tuple(own), place=place)
        for place, (params, *own) in enumerate(episodes)
    ]
    with opened(scene, width) as worlds:
        return sorted(run_episodes(worlds, setup, trials), key=lambda each: each.trial.place)


def on_both(episodes, scene=None, **options):
    return [play(scene_of(e, **scene or {}), episodes, **options) for e in ("mujoco", "mjx")]
