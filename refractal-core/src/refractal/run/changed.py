"""Refusing a plan whose files are no longer those that it was made from."""

from collections.abc import Iterator
from pathlib import Path

from refractal.build.fingerprints import identify_again
from refractal.catalog.changes import changes
from refractal.catalog.identity import task_sources
from refractal.catalog.modules import local_sources
from refractal.errors import RefractalError
from refractal.plan.model import Plan, PlannedCheckpoint, PlannedScene

REPLAN = "run `refractal build` and `refractal plan` again"


def refuse_changed_files(plan: Plan) -> None:
    _refuse(plan, _changed_files(plan))


def refuse_changed_policy(plan: Plan, planned: PlannedCheckpoint) -> None:
    """A server's machine needs only the checkpoint's own files."""
    _refuse(plan, _changed_policy(plan.root, planned))


def refuse_changed_scene(plan: Plan, planned: PlannedScene) -> None:
    _refuse(plan, _changed_scene(plan.root, planned))


def _refuse(plan: Plan, changed: Iterator[str]) -> None:
    if not plan.locked:
        raise RefractalError(
            f"this plan was made without build.lock, so it only sizes a run; {REPLAN}"
        )
    if not any((plan.root / name).is_file() for name in plan.catalog_files):
        raise RefractalError(f"the plan's catalog is not at {plan.root}; name it with --catalog")
    if found := list(dict.fromkeys(changed)):
        listing = "".join(f"\n  {change}" for change in found)
        raise RefractalError(f"files have changed since the plan was made; {REPLAN}:{listing}")


def _changed_policy(root: Path, planned: PlannedCheckpoint) -> Iterator[str]:
    now = local_sources(root, [planned.checkpoint.server])
    yield from map(str, changes(planned.sources, now, ("sources",)))


def _changed_scene(root: Path, planned: PlannedScene) -> Iterator[str]:
    scene, identity = planned.scene, planned.facts.identity
    now = identify_again(root, scene, identity)
    yield from map(str, changes(identity, now, ("scenes", scene.id)))


def _changed_files(plan: Plan) -> Iterator[str]:
    root, experiment = plan.root, plan.experiment
    for checkpoint in experiment.checkpoints:
        yield from _changed_policy(root, checkpoint)
    sources = []
    for planned in experiment.scenes.values():
        yield from _changed_scene(root, planned)
        extractors = (metric.extractor for metric in planned.scene.metrics)
        sources.append((planned.metric_sources, local_sources(root, extractors)))
    for name, task in experiment.tasks.items():
        sources.append(
            (task.sources, task_sources(root, task.task, experiment.scene_of(name).scene))
        )
    for before, after in sources:
        yield from map(str, changes(before, after, ("sources",)))
