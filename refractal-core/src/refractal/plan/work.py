"""From a factored experiment to each task's scenarios, and to `plan_id`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from refractal.catalog import identity
from refractal.catalog.scenarios import Variant, variants
from refractal.loop.trial import Trial
from refractal.plan.model import Assignment, Experiment, PlannedCheckpoint, PlannedSet


class Scenario(NamedTuple):
    digest: bytes
    params: str
    perturbations: str
    variant: Variant
    scenario_set: str


def scenarios(sets: Iterable[PlannedSet]) -> Iterator[Scenario]:
    """Each scenario of these sets once, under the first set that has it. Workers own slices."""
    sets = list(sets)
    seen: set[bytes] | None = set() if len(sets) > 1 else None
    for planned in sets:
        name = planned.definition.id
        ways = {variant.text: variant for variant in variants(planned.definition.perturbations)}
        for row in planned.rows:
            for text, variant in ways.items():
                digest = identity.scenario_digest(row, text)
                if seen is not None:
                    if digest in seen:
                        continue
                    seen.add(digest)
                yield Scenario(digest, row, text, variant, name)


def identify(experiment: Experiment) -> tuple[str, dict[str, int]]:
    """`plan_id`, and the number of scenarios of each task."""
    by_sets: dict[tuple[str, ...], tuple[str, int]] = {}
    tasks, counts = {}, {}
    for task_id in experiment.tasks:
        sets = experiment.sets_of(task_id)
        key = tuple(planned.definition.id for planned in sets)
        if key not in by_sets:
            digests = [scenario.digest for scenario in scenarios(sets)]
            by_sets[key] = identity.scenarios_hash(digests), len(digests)
        scene = experiment.scene_of(task_id)
        tasks[task_id] = {
            "scene_id": scene.scene.id,
            "scene": scene.hash,
            "task": experiment.task_hash(task_id),
            "scenarios": by_sets[key][0],
        }
        counts[task_id] = by_sets[key][1]
    checkpoints = {planned.checkpoint.id: planned.hash for planned in experiment.checkpoints}
    seeds, tier, mode = experiment.seed_range, experiment.tier, experiment.execution_mode
    return identity.plan_id(tasks, checkpoints, seeds, tier, mode), counts


Columns = dict[str, Any]


def scenario_columns(
    experiment: Experiment, task: str, start: int = 0, stop: int | None = None
) -> Iterator[tuple[Scenario, Columns]]:
    """A task's scenarios, each with the columns that all its episodes share."""
    scene, task_hash = experiment.scene_of(task), experiment.task_hash(task)
    unit_task = task_hash if scene.facts.starts_belong_to_task else None
    for scenario in itertools.islice(scenarios(experiment.sets_of(task)), start, stop):
        base = identity.scenario_digest(scenario.params).hex()
        columns = {
            "scene_id": scene.scene.id,
            "scene_hash": scene.hash,
            "task_id": task,
            "task_hash": task_hash,
            "unit_id": identity.unit_id(scene.hash, base, unit_task),
            "scenario_set": scenario.scenario_set,
            "scenario_hash": scenario.digest.hex(),
            "base_scenario_hash": base,
            "params": scenario.params,
            "perturbations": scenario.perturbations,
            "perturbation_level": scenario.variant.level,
        }
        yield scenario, columns


def pending_trials(
    experiment: Experiment,
    assignment: Assignment,
    planned: PlannedCheckpoint,
    next_attempt: Callable[[str], int | None],
    last_unit: str | None,
) -> Iterator[Trial]:
    """A trial's tag is the part of its row that is known before it runs."""
    checkpoint = identity.checkpoint_text(planned.checkpoint.id, planned.hash)
    arm = {"checkpoint_id": planned.checkpoint.id, "checkpoint_hash": planned.hash}
    seeds = experiment.seed_range
    for rank, (scenario, known) in _ranked(experiment, assignment, last_unit):
        hashes = known["scene_hash"], known["task_hash"], known["scenario_hash"]
        for place, seed in enumerate(seeds, rank * len(seeds)):
            episode_id = identity.episode_id(*hashes, checkpoint, seed)
            if attempt := next_attempt(episode_id):
                yield Trial(
                    params=scenario.params,
                    task_hash=known["task_hash"],
                    base_scenario_hash=known["base_scenario_hash"],
                    seed=seed,
                    perturbations=scenario.variant.perturbations,
                    place=place,
                    tag={
                        **known,
                        **arm,
                        "episode_id": episode_id,
                        "seed": seed,
                        "attempt": attempt,
                    },
                )


def _ranked(
    experiment: Experiment, assignment: Assignment, last_unit: str | None
) -> Iterator[tuple[int, tuple[Scenario, Columns]]]:
    """The scenarios up to `last_unit`, numbered so that each round's are consecutive."""
    every = partial(
        scenario_columns, experiment, assignment.task, assignment.start, assignment.stop
    )
    if last_unit is None:
        return enumerate(every())
    units = ((known["unit_id"], index) for index, (_, known) in enumerate(every()))
    due = sorted(each for each in units if each[0] <= last_unit)
    ranks = {index: rank for rank, (_, index) in enumerate(due)}
    return ((ranks[index], each) for index, each in enumerate(every()) if index in ranks)
