"""Opening what a plan names, and only if it is what the plan was made from."""

import threading
from collections.abc import Iterator
from typing import Any

from refractal.build.fingerprints import identify_again
from refractal.build.weights import verify_weights
from refractal.catalog.changes import changes
from refractal.catalog.identity import task_sources
from refractal.catalog.modules import local_sources
from refractal.episode.adapter import BatchAdapter, Placement
from refractal.episode.opening import load_effects, load_policy, open_scene
from refractal.episode.trial import Block
from refractal.errors import RefractalError
from refractal.plan.model import Assignment, Plan, PlannedCheckpoint, Worker
from refractal.plugins import Plugins

_REPLAN = "run `refractal build` and `refractal plan` again"


def refuse_changed_files(plan: Plan) -> None:
    if not plan.locked:
        raise RefractalError(
            f"this plan was made without build.lock, so it only sizes a run; {_REPLAN}"
        )
    if not any((plan.root / name).is_file() for name in plan.catalog_files):
        raise RefractalError(f"the plan's catalog is not at {plan.root}; name it with --catalog")
    if found := list(dict.fromkeys(_changed_files(plan))):
        listing = "".join(f"\n  {change}" for change in found)
        raise RefractalError(f"files have changed since the plan was made; {_REPLAN}:{listing}")


def _changed_files(plan: Plan) -> Iterator[str]:
    root, experiment = plan.root, plan.experiment
    sources = [
        (c.sources, local_sources(root, [c.checkpoint.server])) for c in experiment.checkpoints
    ]
    for name, planned in experiment.scenes.items():
        scene, identity = planned.scene, planned.facts.identity
        yield from map(
            str, changes(identity, identify_again(root, scene, identity), ("scenes", name))
        )
        extractors = (metric.extractor for metric in scene.metrics)
        sources.append((planned.metric_sources, local_sources(root, extractors)))
    for name, task in experiment.tasks.items():
        sources.append(
            (task.sources, task_sources(root, task.task, experiment.scene_of(name).scene))
        )
    for before, after in sources:
        yield from map(str, changes(before, after, ("sources",)))


class Host:
    """One process's simulators and policies. Each policy is loaded once, when first wanted."""

    def __init__(self, plan: Plan, plugins: Plugins) -> None:
        self.plan, self.plugins = plan, plugins
        self._policies: dict[str, Any] = {}
        self._loading = threading.Lock()

    def open(self, worker: Worker, assignment: Assignment) -> BatchAdapter:
        planned = self.plan.experiment.scenes[assignment.scene]
        placement = Placement(width=assignment.envs, device=worker.device, vram_mb=worker.vram_mb)
        worlds = open_scene(planned.scene, self.plan.root, self.plugins, placement)
        locked = planned.facts.identity.get("engine_version")
        if worlds.engine_version != locked:
            worlds.close()
            raise RefractalError(
                f"scene {assignment.scene} is locked to {planned.scene.engine} {locked}, but"
                f" {worlds.engine_version} is installed; install that version, or {_REPLAN}"
            )
        return worlds

    def block(self, task_id: str, planned: PlannedCheckpoint) -> Block:
        checkpoint = planned.checkpoint
        with self._loading:
            if checkpoint.id not in self._policies:
                verify_weights(self.plan.root, checkpoint, planned.weights)
                self._policies[checkpoint.id] = load_policy(checkpoint, self.plan.root)
        return self.block_for(task_id, planned, self._policies[checkpoint.id])

    def block_for(self, task_id: str, planned: PlannedCheckpoint, policy: Any) -> Block:
        experiment = self.plan.experiment
        return Block(
            scene=experiment.scene_of(task_id).scene,
            task=experiment.tasks[task_id].task,
            policy=policy,
            interface=planned.checkpoint.interface,
            effects=load_effects(
                (p for each in experiment.sets_of(task_id) for p in each.definition.perturbations),
                self.plugins,
            ),
        )

    def unload(self) -> None:
        self._policies.clear()
