"""What `build` asks of an open scene: its tasks, its filters, and a rehearsal of each task."""

import json
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import attrs

from refractal.api.observation import Interface
from refractal.api.provider import ProvidedTask, TaskNotFoundError, select_task
from refractal.api.simulator import BatchAdapter
from refractal.build.lock import TaskFacts
from refractal.catalog.identity import scenario_digest
from refractal.catalog.loading import Catalog
from refractal.catalog.schema import ScenarioSet, Scene, Task
from refractal.errors import FAULTS, CatalogError, RefractalError, describe
from refractal.hashing import canonical
from refractal.loop.lift import as_bool, reset_first_lane
from refractal.loop.loop import start_of
from refractal.loop.opening import Idle, probe_capabilities, provided_tasks, rehearse
from refractal.loop.trial import Setup, Trial
from refractal.plugins import Plugins, import_target

log = logging.getLogger(__name__)


def identify_tasks(
    catalog: Catalog, scene: Scene, worlds: BatchAdapter, rows: Mapping[str, Sequence[str]]
) -> dict[str, TaskFacts]:
    """By task id, and still without capabilities."""
    offered = provided_tasks(worlds, scene)
    facts, problems = {}, []
    for task in (task for task in catalog.tasks if task.scene == scene.id):
        try:
            found = (
                None
                if offered is None
                else select_task(offered, task.instruction, task.provider_ref)
            )
        except TaskNotFoundError as error:
            problems.append(catalog.about(task, error.key, str(error)))
            continue
        facts[task.id] = TaskFacts(
            instruction=task.instruction,
            provider_ref=task.provider_ref,
            provided=json.loads(canonical(found.identity)) if found else None,
        )
        if found and found.start_states is not None:
            problems += _start_problems(catalog, task, found, rows)
        own = found.max_steps if found else None
        if own is None or own == task.max_steps:
            continue
        # Nothing but `max_steps` holds an episode to a benchmark's budget, long or short.
        if _budget_is_left_out(catalog, task):
            problems.append(_unlike_default(catalog, task, own))
        else:
            message = (
                f"the benchmark allows {own} steps, not {task.max_steps}, so rates"
                " will not be comparable with published ones"
            )
            log.warning("%s", catalog.about(task, "max_steps", message))
    if problems:
        raise CatalogError(problems)
    return facts


def cut_short(catalog: Catalog, task: Task, limit: int | None) -> Iterator[str]:
    """The default budget is hashed, so it cannot follow a scene whose own `limit` is longer."""
    if limit is not None and limit > task.max_steps and _budget_is_left_out(catalog, task):
        yield _unlike_default(catalog, task, limit)


def _budget_is_left_out(catalog: Catalog, task: Task) -> bool:
    return catalog.documents["tasks"].data["tasks"][catalog.where(task)[1]].get("max_steps") is None


def _unlike_default(catalog: Catalog, task: Task, limit: int) -> str:
    return catalog.about(task, "max_steps", default_misses(task, limit))


def default_misses(task: Task, limit: int) -> str:
    """Why `max_steps` must be written."""
    return (
        f"left out, it would give episodes {task.max_steps} steps, but scene {task.scene} allows"
        f" {limit:,}; write `max_steps: {limit}`, or the other budget that you mean"
    )


def _start_problems(
    catalog: Catalog, task: Task, found: ProvidedTask, rows: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    for scenario_set in catalog.scenario_sets:
        try:
            for row in rows[scenario_set.id] if task in catalog.tasks_of(scenario_set) else ():
                found.start_index(json.loads(row))
        except RefractalError as error:
            yield catalog.about(scenario_set, "params", str(error))


_NEVER = "refractal.predicates:never"


def idle_setup(worlds: BatchAdapter, scene: Scene, task: Task) -> Setup:
    # With no cameras, a scene can be built on a machine that cannot render.
    return Setup(scene=scene, task=task, policy=Idle(worlds), interface=Interface(cameras=()))


def apply_filter(
    catalog: Catalog,
    scenario_set: ScenarioSet,
    worlds: BatchAdapter,
    setup: Setup,
    rows: Sequence[str],
) -> tuple[int, ...]:
    """The indexes of the rows that the filter drops."""
    world, dropped, row = worlds.lane(0), [], rows[0]
    try:
        keep = import_target(str(scenario_set.filter))
        for index, row in enumerate(rows):
            start = start_of(
                setup, Trial(params=row, base_scenario_hash=scenario_digest(row).hex())
            )
            reset_first_lane(worlds, start)
            if not as_bool(keep(world, start.params)):
                dropped.append(index)
    except FAULTS as error:
        message = f"on the scenario {row}: {describe(error)}"
        raise CatalogError([catalog.about(scenario_set, "filter", message)]) from error
    if len(dropped) == len(rows):
        message = f"it drops all {len(rows):,} scenarios"
        raise CatalogError([catalog.about(scenario_set, "filter", message)])
    return tuple(dropped)


def record_capabilities(
    catalog: Catalog,
    scene: Scene,
    worlds: BatchAdapter,
    rows: Mapping[str, Sequence[str]],
    plugins: Plugins,
    only: Task | None = None,
) -> dict[str, Any] | None:
    """None, with a warning, where the probe fails: only a plan that perturbs the scene needs it."""
    sets = [each for each in catalog.scenario_sets if each.scene == scene.id]
    asked = [perturbation for each in sets for perturbation in each.perturbations]
    for scenario_set in sets:
        for task in catalog.tasks_of(scenario_set):
            if only not in (None, task):
                continue
            try:
                trial = Trial(params=rows[scenario_set.id][0])
                reset_first_lane(worlds, start_of(idle_setup(worlds, scene, task), trial))
            except FAULTS:  # the rehearsal reports this, at its own place
                continue
            try:
                return probe_capabilities(worlds, scene, plugins, asked)
            except FAULTS as error:
                message = f"it cannot be perturbed, as its probe failed: {describe(error)}"
                log.warning("%s", catalog.about(only or scene, "id", message))
                return None
    return None


def rehearse_scene(
    catalog: Catalog,
    scene: Scene,
    worlds: BatchAdapter,
    rows: Mapping[str, Sequence[str]],
    absent: Collection[str],
    visit: Callable[[Task], None],
) -> Iterator[str]:
    """Yield what is wrong with the scene's sets, extractors and tasks, each at its own place.

    Import strings in `absent` are left for the machine that has them. `visit` is called before
    each task's rehearsal, so that a provider loads the task once for both.
    """
    bare_scene = attrs.evolve(scene, metrics=())
    sound: dict[str, Sequence[str]] = {}
    for scenario_set in catalog.scenario_sets:
        tasks = catalog.tasks_of(scenario_set) if scenario_set.scene == scene.id else []
        try:
            for task in tasks[:1]:
                rehearse(worlds, idle_setup(worlds, bare_scene, _bare(task)), rows[scenario_set.id])
        except RefractalError as error:
            yield catalog.about(scenario_set, "params", str(error))
        else:
            sound = {task.id: rows[scenario_set.id] for task in tasks} | sound
    tasks = [task for task in catalog.tasks if task.id in sound]
    for task in tasks:
        visit(task)
        yield from cut_short(catalog, task, worlds.own_max_steps)
        phases = tuple(phase for phase in task.phases if phase.predicate not in absent)
        present = attrs.evolve(_bare(task) if task.predicate in absent else task, phases=phases)
        try:
            outcome = rehearse(worlds, idle_setup(worlds, bare_scene, present), sound[task.id])
        except RefractalError as error:
            yield catalog.about(
                task, "phases" if str(error).startswith("phase") else "predicate", str(error)
            )
            continue
        if outcome.ending.cause == "unearned":
            message = "it holds at the reset of each scenario tried; such episodes will be refused"
            log.warning("%s", catalog.about(task, "predicate", message))
        elif (outcome.ending.cause, outcome.ending.steps) == ("predicate", 1) and not task.success:
            message = "it holds after one step of doing nothing, so any policy may succeed"
            log.warning("%s", catalog.about(task, "predicate", message))
    for index, metric in enumerate(scene.metrics):
        if not tasks or metric.extractor in absent:
            continue
        where = (*catalog.where(scene), "metrics", index)
        setup = idle_setup(worlds, attrs.evolve(scene, metrics=(metric,)), _bare(tasks[0]))
        try:
            outcome = rehearse(worlds, setup, sound[tasks[0].id])
        except RefractalError as error:
            yield catalog.at(where, str(error))
            continue
        if missing := [name for name in metric.produces if name not in outcome.metrics]:
            message = (
                f"a short episode gave no {', '.join(missing)}; a missing metric fails any rule"
            )
            log.warning("%s", catalog.at((*where, "produces"), message))


def _bare(task: Task) -> Task:
    return attrs.evolve(task, predicate=_NEVER, predicate_args={}, phases=())
