"""The runner against a bare Isaac Lab loop, on the CPU: python benchmarks/isaac.py [WIDTH ...]

The bare loop steps the starter's scene from the same starts with the same actions. It has no
policy, predicate or results. Opening and closing the scene is timed on neither side.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from starter import editing
from waves import Wave, recorded

import refractal
from refractal_isaac.adapter import IsaacAdapter

REPEATS, STEPS, SUBSTEPS = 3, 40, 4


def plan_of(folder: Path, width: int) -> refractal.Plan:
    refractal.init_catalog(folder, "isaac")
    with editing(folder / "scenes.yaml") as document:
        document["scenes"][0]["resource_shape"][0]["envs_per_process"] = width
    with editing(folder / "scenarios.yaml") as document:
        del document["scenario_sets"][1:]
        for axis in document["scenario_sets"][0]["params"].values():
            axis["samples"] = 3 * width
    with editing(folder / "tasks.yaml") as document:
        # No episode ends early, so that both sides have every lane busy throughout.
        document["tasks"][0]["predicate_args"]["position"] = [9, 0, 0]
        document["tasks"][0]["max_steps"] = STEPS
    refractal.build_catalog(folder)
    return refractal.make_plan(folder)


def run(plan: refractal.Plan) -> tuple[float, list[Wave]]:
    """The CPU seconds of all of `run_plan` but opening and closing, and what it played."""
    left_out = []

    def untimed(method: Any) -> Any:
        def call(*arguments: Any) -> None:
            began = time.process_time()
            method(*arguments)
            left_out.append(time.process_time() - began)

        return call

    watched = {name: untimed(getattr(IsaacAdapter, name)) for name in ("_open", "close")}
    with (
        recorded(IsaacAdapter) as waves,
        mock.patch.multiple(IsaacAdapter, **watched),
        tempfile.TemporaryDirectory() as results,
    ):
        began = time.process_time()
        refractal.run_plan(plan, results, jobs=1)
        seconds = time.process_time() - began - sum(left_out)
    return seconds, [wave for wave in waves if len(wave[1]) == STEPS]


def bare_loop(model: Path, waves: list[Wave], width: int) -> float:
    worlds = IsaacAdapter(model, placement=refractal.Placement(width=width), substeps=SUBSTEPS)
    scene, seconds = worlds.scene, 0.0
    (gantry,) = scene.articulations.values()
    for starts, actions in waves:
        worlds.reset_batch(np.arange(width), starts)
        began = time.process_time()
        for action in actions:
            gantry.actuators.target_command.set_position_index(value=torch.from_numpy(action))
            for _ in range(SUBSTEPS):
                scene.write_data_to_sim()
                scene.sim.step(render=False)
                scene.update(scene.physics_dt)
        seconds += time.process_time() - began
    worlds.close()
    return seconds


def main(width: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        plan = plan_of(folder := Path(scratch, "catalog"), width)
        _, waves = run(plan)  # which also compiles
        pairs = [
            (run(plan)[0], bare_loop(folder / "scoop.usda", waves, width)) for _ in range(REPEATS)
        ]
    count = len(waves) * STEPS * width
    runner, bare = (count / statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"width {width}, {count:,} actions, median of {REPEATS} alternating pairs")
    print(f"  per CPU-second: runner {runner:,.0f}, bare {bare:,.0f}")
    print(f"  ratio in a pair: {statistics.median(bare / runner for runner, bare in pairs):.2f}")


if __name__ == "__main__":
    for width in sys.argv[1:] or (32, 256):
        main(int(width))
