"""What the LIBERO tests share."""

import asyncio

import numpy as np
from click.testing import CliRunner
from ruamel.yaml import YAML

import refractal
from refractal import Interface, Start
from refractal.cli.main import main
from refractal_libero.installation import prepare

FINGERS = ("gripper0_gripper_finger_joint1", "gripper0_gripper_finger_joint2")
BOWL = "akita_black_bowl_1_main"
VLA_EVALS = "vla_eval.benchmarks.libero.benchmark:LIBEROBenchmark"


def start(adapter, suite="libero_spatial", task=0, index=0, params=None, **interface):
    ref = {"suite": suite}
    return Start(
        params={"init_state_index": index, **(params or {})},
        ref=ref,
        instruction=adapter.provided_tasks(ref)[task].instruction,
        provider_ref={"task_id": task},
        interface=Interface(**interface),
    )


def actions(count, seed=0):
    """They turn the hand far enough for the harnesses' rotation vectors to part."""
    drift = np.array([0.3, 0, -0.5, 0.4, -0.4, 0, 0])
    return drift + np.random.default_rng(seed).uniform(-0.6, 0.6, (count, 7))


def vla_evals_class():
    prepare()
    from vla_eval.benchmarks.libero.benchmark import LIBEROBenchmark

    return LIBEROBenchmark


def play_in_vla_eval(benchmark, task, index, moves):
    """The simulator's state and the observation, at the start and after each action."""

    async def play():
        await benchmark.start_episode({**benchmark.get_tasks()[task], "episode_idx": index})
        seen = [(benchmark._env.get_sim_state(), await benchmark.get_observation())]
        for move in moves:
            await benchmark.apply_action({"actions": move})
            seen.append((benchmark._env.get_sim_state(), await benchmark.get_observation()))
        return seen

    return asyncio.run(play())


def play(adapter, start, moves):
    adapter.reset(start)
    seen = [(adapter.state(), adapter.observe())]
    for move in moves:
        adapter.step(move, True)
        seen.append((adapter.state(), adapter.observe()))
    return seen


def bits(seen):
    fields = ("states", "images")
    return [
        (state.tobytes(), refractal.digest_observation({key: observation[key] for key in fields}))
        for state, observation in seen
    ]


def write_catalog(folder, **options):
    return refractal.init_catalog(folder, "libero", options=options)


def edit(folder, stem, change):
    """`change` gets the file's list, or for run.yaml its mapping."""
    path = folder / f"{stem}.yaml"
    document = YAML(typ="safe").load(path)
    change(next(value for key, value in document.items() if key != "apiVersion"))
    YAML().dump(document, path)


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])
