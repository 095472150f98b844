"""The episodes of one assignment and checkpoint that are still to run, as trials for the loop."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from refractal.catalog import identity
from refractal.episode.trial import Trial
from refractal.plan.expansion import Scenario, scenarios
from refractal.plan.model import Assignment, Experiment, PlannedCheckpoint
from refractal.run.history import History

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
    history: History,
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
            if attempt := history.next_attempt(episode_id):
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
