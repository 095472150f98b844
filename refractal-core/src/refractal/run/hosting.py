"""Opening what a plan names, and only if it is what the plan was made from."""

import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from refractal.build.fingerprints import identify_again
from refractal.catalog.changes import changes
from refractal.catalog.identity import task_sources
from refractal.catalog.modules import local_sources
from refractal.episode.adapter import BatchAdapter, Placement
from refractal.episode.opening import load_effects, open_scene
from refractal.episode.policy import Hosted
from refractal.episode.trial import Block
from refractal.errors import RefractalError, did_you_mean
from refractal.plan.model import Assignment, Plan, PlannedCheckpoint, Worker
from refractal.plugins import Plugins
from refractal.run.providers import refuse_changed_tasks, refuse_missing_primitives
from refractal.run.settings import Link, Settings
from refractal.serving.address import parse_address
from refractal.serving.client import connect_policy
from refractal.serving.dialing import Dialer
from refractal.serving.loading import load_checkpoint

_REPLAN = "run `refractal build` and `refractal plan` again"


def choose_workers(plan: Plan, names: Sequence[str]) -> tuple[Worker, ...]:
    """The workers with these ids or numbers; all of them when none is named."""
    by_id = {worker.id: worker for worker in plan.workers}
    chosen = []
    for name in names:
        # A sum lets a scheduler's index, which starts at 0, stand for a later range of workers.
        is_number = re.fullmatch(r"\d{1,9}(\+\d{1,9})?", name)
        if is_number and (number := sum(map(int, name.split("+")))) < len(plan.workers):
            chosen.append(plan.workers[number])
        elif name in by_id:
            chosen.append(by_id[name])
        else:
            hint = f"; the last is {len(by_id) - 1}" if is_number else did_you_mean(name, by_id)
            raise RefractalError(f"the plan has no worker {name}{hint}")
    return tuple(dict.fromkeys(chosen)) or plan.workers


def choose_checkpoint(plan: Plan, name: str) -> PlannedCheckpoint:
    by_id = {planned.checkpoint.id: planned for planned in plan.experiment.checkpoints}
    if name not in by_id:
        raise RefractalError(f"the plan has no checkpoint {name}{did_you_mean(name, by_id)}")
    return by_id[name]


def refuse_changed_files(plan: Plan) -> None:
    _refuse(plan, _changed_files(plan))


def refuse_changed_policy(plan: Plan, planned: PlannedCheckpoint) -> None:
    """A server's machine needs only the checkpoint's own files."""
    _refuse(plan, _changed_policy(plan.root, planned))


def _refuse(plan: Plan, changed: Iterator[str]) -> None:
    if not plan.locked:
        raise RefractalError(
            f"this plan was made without build.lock, so it only sizes a run; {_REPLAN}"
        )
    if not any((plan.root / name).is_file() for name in plan.catalog_files):
        raise RefractalError(f"the plan's catalog is not at {plan.root}; name it with --catalog")
    if found := list(dict.fromkeys(changed)):
        listing = "".join(f"\n  {change}" for change in found)
        raise RefractalError(f"files have changed since the plan was made; {_REPLAN}:{listing}")


def _changed_policy(root: Path, planned: PlannedCheckpoint) -> Iterator[str]:
    now = local_sources(root, [planned.checkpoint.server])
    yield from map(str, changes(planned.sources, now, ("sources",)))


def _changed_files(plan: Plan) -> Iterator[str]:
    root, experiment = plan.root, plan.experiment
    for checkpoint in experiment.checkpoints:
        yield from _changed_policy(root, checkpoint)
    sources = []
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

    def __init__(
        self,
        plan: Plan,
        plugins: Plugins,
        settings: Settings | None = None,
        link: Link | None = None,
    ) -> None:
        self.plan, self.plugins = plan, plugins
        self.settings, self.link = settings or Settings(), link or Link()
        self._policies: dict[str, Any] = {}
        self._clients: dict[tuple[str, int], Hosted] = {}
        self._loading = threading.Lock()

    def open(self, worker: Worker, assignment: Assignment) -> BatchAdapter:
        planned = self.plan.experiment.scenes[assignment.scene]
        device = worker.device and (self.settings.device or worker.device)
        placement = Placement(width=assignment.envs, device=device, vram_mb=worker.vram_mb)
        subclass = self.settings.providers.get(assignment.scene)
        worlds = open_scene(planned.scene, self.plan.root, self.plugins, placement, subclass)
        locked = planned.facts.identity.get("engine_version")
        try:
            if worlds.engine_version != locked:
                raise RefractalError(
                    f"scene {assignment.scene} is locked to {planned.scene.engine} {locked}, but"
                    f" {worlds.engine_version} is installed; install that version, or {_REPLAN}"
                )
            refuse_changed_tasks(planned, worlds)
            refuse_missing_primitives(self.plan, planned, worlds, self.plugins)
        except RefractalError:
            worlds.close()
            raise
        return worlds

    def block(self, task_id: str, planned: PlannedCheckpoint, worlds: BatchAdapter) -> Block:
        name = planned.checkpoint.id
        if name in self.settings.servers:
            key = name, worlds.action_spec.size
            if key not in self._clients:
                self._clients[key] = connect_policy(self._dialer(planned), key[1])
            return self.block_for(task_id, planned, self._clients[key])
        with self._loading:
            if name not in self._policies:
                self._policies[name] = load_checkpoint(planned, self.plan.root)
        return self.block_for(task_id, planned, self._policies[name])

    def _dialer(self, planned: PlannedCheckpoint) -> Dialer:
        served = self.settings.servers[planned.checkpoint.id]
        address = parse_address(served.url)
        protocol = self.plugins.load("protocols", address.protocol)
        patience = self.settings.patience
        return Dialer(planned, address, served.key, protocol, patience, self.link.stopped)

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

    def disconnect(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()

    def close(self) -> None:
        self.disconnect()
        for policy in self._policies.values():
            if isinstance(policy, Hosted):
                policy.close()
        self._policies.clear()
