"""`build --measure`: timing a scene on this machine to propose its `resource_shape`."""

import datetime
import itertools
import math
import sys
import time
from collections.abc import Sequence
from contextlib import closing

import attrs

from refractal.catalog.interface import Interface
from refractal.catalog.loading import Catalog
from refractal.catalog.schema import ResourceShape, Scene, Task
from refractal.episode.adapter import BatchAdapter, Placement
from refractal.episode.loop import run_episodes
from refractal.episode.opening import load_policy, open_scene
from refractal.episode.rehearsal import Idle
from refractal.episode.trial import Block, Trial
from refractal.errors import RefractalError
from refractal.plugins import Plugins

_SECONDS_EACH = 1.0
_MEMORY_HEADROOM = 1.5


def measure_scene(
    catalog: Catalog,
    scene: Scene,
    task: Task,
    rows: Sequence[str],
    plugins: Plugins,
    subclass: str | None,
) -> ResourceShape:
    """Time the slowest checkpoint that runs in the worker; with none, the scene alone.

    What cannot be measured is copied from the scene's first shape.
    """
    shape = next(iter(scene.resource_shape), None) or ResourceShape(
        hardware_profile=catalog.hardware_profiles[0].id,
        envs_per_process=1,
        vram_per_env_mb=0,
        cpu_cores=1,
        sec_per_1k_steps=0,
        startup_sec=0,
    )
    began = time.perf_counter()
    placement = Placement(width=shape.envs_per_process)
    with closing(open_scene(scene, catalog.root, plugins, placement, subclass)) as worlds:
        startup = time.perf_counter() - began
        hosted = [c for c in catalog.run.checkpoints if not c.vram_mb]
        arms = [(load_policy(c, catalog.root), c.interface) for c in hosted]
        slowest = max(
            _seconds_per_step(worlds, Block(scene=scene, task=task, policy=p, interface=i), rows)
            for p, i in arms or [(Idle(worlds), Interface())]
        )
    import resource  # not on Windows, where all else here works

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mb = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return attrs.evolve(
        shape,
        sec_per_1k_steps=float(f"{slowest * 1000:.3g}"),
        # A worker also has to start Python and import the engine.
        startup_sec=round(startup + 1, 1),
        memory_mb=256 * math.ceil(peak_mb * _MEMORY_HEADROOM / 256 + 1),
        measured_at=datetime.date.today().isoformat(),
    )


def _seconds_per_step(worlds: BatchAdapter, block: Block, rows: Sequence[str]) -> float:
    began, steps = time.perf_counter(), 0
    trials = (Trial(params=row, seed=seed) for seed, row in enumerate(itertools.cycle(rows)))
    timely = itertools.takewhile(
        lambda trial: not trial.seed or time.perf_counter() < began + _SECONDS_EACH, trials
    )
    for outcome in run_episodes(worlds, block, timely):
        if outcome.ending.detail:
            raise RefractalError(f"scene {block.scene.id} cannot be timed: {outcome.ending.detail}")
        steps += outcome.ending.steps
    return (time.perf_counter() - began) * worlds.width / steps
