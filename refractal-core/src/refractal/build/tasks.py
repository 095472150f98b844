"""Asking an external scene's provider about each of the catalog's tasks."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence

from refractal.build.lock import TaskFacts
from refractal.catalog.hashing import canonical
from refractal.catalog.loading import Catalog
from refractal.catalog.schema import Scene, Task
from refractal.episode.adapter import BatchAdapter
from refractal.episode.opening import provided_tasks
from refractal.episode.provided import ProvidedTask, TaskNotFoundError, select_task
from refractal.errors import CatalogError, RefractalError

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
