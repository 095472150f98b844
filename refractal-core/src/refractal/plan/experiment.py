"""A checked catalog and its lock, as the experiment that they describe."""

import itertools
import logging
import re
import unicodedata
from collections.abc import Iterator

from refractal.build.fingerprints import identify_scene, refuse_stale
from refractal.build.lock import LOCK_NAME, Lock, SceneFacts
from refractal.catalog.identity import task_sources
from refractal.catalog.loading import Catalog
from refractal.catalog.modules import importing_from, local_sources
from refractal.catalog.scenarios import generate, in_tier, without
from refractal.catalog.schema import ScenarioSet, Scene
from refractal.errors import CatalogError, did_you_mean
from refractal.plan.model import (
    Experiment,
    PlannedCheckpoint,
    PlannedScene,
    PlannedSet,
    PlannedTask,
)
from refractal.plan.perturbations import check_perturbations, neutral_level, unseen_parameters
from refractal.plan.work import scenarios
from refractal.plugins import Plugins

log = logging.getLogger(__name__)


def make_experiment(catalog: Catalog, lock: Lock | None, plugins: Plugins) -> Experiment:
    root, run = catalog.root, catalog.run
    sets = _sets_with_tasks(catalog)
    if lock is None and (problems := list(_needing_a_lock(catalog, sets))):
        raise CatalogError(problems)
    with importing_from(root):
        rows = generate(catalog, sets)
    if lock:
        refuse_stale(catalog, lock, rows)
        check_perturbations(catalog, sets, lock, plugins)
        rows |= {s.id: without(rows[s.id], lock.filters[s.id].dropped) for s in sets if s.filter}
    planned_sets = tuple(
        PlannedSet(
            definition=each,
            tasks=tuple(task.id for task in catalog.tasks_of(each)),
            sources=local_sources(root, [each.generator, each.filter]),
            neutral_level=neutral_level(each, plugins),
            rows=tuple(in_tier(rows.pop(each.id), run.tier)),
        )
        for each in sets
    )
    used = {task for each in planned_sets for task in each.tasks}
    scenes = {
        s.id: _scene(catalog, s, lock) for s in catalog.scenes if any(e.scene == s.id for e in sets)
    }
    experiment = Experiment(
        tier=run.tier,
        execution_mode=run.execution_mode,
        seed_base=run.seed_base,
        seeds=run.seeds,
        checkpoints=tuple(
            PlannedCheckpoint(
                checkpoint=checkpoint,
                weights=lock.weights[checkpoint.path] if lock else None,
                sources=local_sources(root, [checkpoint.server]),
            )
            for checkpoint in run.checkpoints
        ),
        scenes=scenes,
        tasks={
            task.id: PlannedTask(
                task=task, sources=task_sources(root, task, scenes[task.scene].scene)
            )
            for task in catalog.tasks
            if task.id in used
        },
        scenario_sets=planned_sets,
    )
    if problems := [
        *_twin_tasks(catalog, experiment),
        *_unreachable(catalog, experiment),
        *(_unfollowed(catalog, experiment) if lock else ()),
        *(unseen_parameters(catalog, experiment) if lock else ()),
    ]:
        raise CatalogError(problems)
    for warning in _doubts(catalog, experiment):
        log.warning("%s", warning)
    return experiment


def _sets_with_tasks(catalog: Catalog) -> list[ScenarioSet]:
    selected = catalog.selected_sets()
    idle = [each for each in selected if not catalog.tasks_of(each)]
    notes = [catalog.about(each, "scene", "this scene has no task to run") for each in idle]
    if len(idle) == len(selected):
        raise CatalogError(notes)
    for note in notes:
        log.warning("%s", note)
    return [each for each in selected if each not in idle]


def _needing_a_lock(catalog: Catalog, sets: list[ScenarioSet]) -> Iterator[str]:
    message = f"this needs {LOCK_NAME}; run `refractal build` first"
    for scene in catalog.scenes:
        if scene.external and any(each.scene == scene.id for each in sets):
            yield catalog.about(scene, "external", message)
    for each, key in itertools.product(sets, ("filter", "perturbations")):
        if getattr(each, key):
            yield catalog.about(each, key, message)


def _scene(catalog: Catalog, scene: Scene, lock: Lock | None) -> PlannedScene:
    if lock:
        facts = lock.scenes[scene.id]
    else:
        facts = SceneFacts(identity=identify_scene(catalog.root, scene, scene.engine_version))
    sources = local_sources(catalog.root, (metric.extractor for metric in scene.metrics))
    return PlannedScene(scene=scene, facts=facts, metric_sources=sources)


def _twin_tasks(catalog: Catalog, experiment: Experiment) -> Iterator[str]:
    """Tasks whose episodes would share ids, and so be counted for only one of them."""
    twins: dict[tuple[str, str], list[str]] = {}
    for name, planned in experiment.tasks.items():
        earlier = twins.setdefault((experiment.scene_of(name).hash, experiment.task_hash(name)), [])
        for other in earlier:
            scene = experiment.tasks[other].task.scene
            if scene == planned.task.scene or _overlap(experiment, name, other):
                where = "" if scene == planned.task.scene else f", on the identical scene {scene}"
                message = f"{name} has the same hash as {other}{where}; remove or change one"
                yield catalog.about(planned.task, "id", message)
                break
        earlier.append(name)


def _unfollowed(catalog: Catalog, experiment: Experiment) -> Iterator[str]:
    """Conventions that a checkpoint asks for and a scene would ignore."""
    fields = ("state", "gripper")
    for checkpoint, name, field in itertools.product(
        catalog.run.checkpoints, experiment.scenes, fields
    ):
        wanted = getattr(checkpoint.interface, field)
        known = experiment.scenes[name].facts.conventions.get(field, ())
        if wanted is not None and wanted not in known:
            hint = did_you_mean(wanted, known) or "; it offers no choice"
            where = (*catalog.where(checkpoint), "interface", field)
            yield catalog.at(where, f"scene {name} has no {field} convention {wanted}{hint}")


def _unreachable(catalog: Catalog, experiment: Experiment) -> Iterator[str]:
    """Goals that must hold for longer than an episode lasts, so that every policy would score 0."""
    for task in (task for task in catalog.tasks if task.id in experiment.tasks):
        at = catalog.where(task)
        goals = [
            ((*at, "phases", i), p.predicate, p.predicate_args) for i, p in enumerate(task.phases)
        ]
        # Under a rule, the predicate only ends an episode early.
        goals += [] if task.success else [((*at,), task.predicate, task.predicate_args)]
        for where, predicate, arguments in goals:
            held = arguments.get("for_steps")
            is_built_in = str(predicate).startswith("refractal.predicates:")
            if is_built_in and isinstance(held, int | float) and held > task.max_steps:
                message = (
                    f"for_steps is {held} and max_steps {task.max_steps}, so it can never hold"
                )
                yield catalog.at((*where, "predicate_args"), f"{message}; raise max_steps")


def _overlap(experiment: Experiment, first: str, second: str) -> bool:
    digests = {scenario.digest for scenario in scenarios(experiment.sets_of(first))}
    return any(scenario.digest in digests for scenario in scenarios(experiment.sets_of(second)))


def _unseen_in(instruction: str) -> str | None:
    """What pasting leaves in a text that looks right. It is passed on, and hashed, as it is."""
    if space := re.search(r"[\xa0\u2000-\u200b\u202f\ufeff]", instruction):
        return f"a {unicodedata.name(space[0]).lower()} at character {space.start() + 1}"
    if not unicodedata.is_normalized("NFC", instruction):
        return "a letter stored in parts, such as an accent on its own"
    return None


def _doubts(catalog: Catalog, experiment: Experiment) -> Iterator[str]:
    for task in catalog.tasks:
        if task.id not in experiment.tasks:
            if not catalog.run.scenario_sets:
                yield catalog.about(
                    task, "id", f"no scenario set has {task.id}, so it will not run"
                )
            continue
        if oddity := _unseen_in(task.instruction):
            message = f"it has {oddity}, which a policy reads as other text; retype it if not meant"
            yield catalog.about(task, "instruction", message)
        if task.predicate == "refractal.predicates:never" and not task.success:
            yield catalog.about(task, "predicate", "with no success rule, every episode will fail")
        for index, phase in enumerate(task.phases):
            if not phase.predicate:
                where = (*catalog.where(task), "phases", index)
                yield catalog.at(
                    where, f"{phase.name} has no predicate, so its outcome will be null"
                )
    first: dict[str, str] = {}
    for planned in experiment.checkpoints:
        if (twin := first.setdefault(planned.hash, planned.checkpoint.id)) != planned.checkpoint.id:
            yield catalog.about(planned.checkpoint, "id", f"this is the same checkpoint as {twin}")
