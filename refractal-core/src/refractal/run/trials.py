"""The episodes of one assignment and checkpoint that are still to run, as trials for the loop."""

import itertools
from collections.abc import Iterator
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
    for scenario, known in scenario_columns(
        experiment, assignment.task, assignment.start, assignment.stop
    ):
        if last_unit is not None and known["unit_id"] > last_unit:
            continue
        hashes = known["scene_hash"], known["task_hash"], known["scenario_hash"]
        for seed in experiment.seed_range:
            episode_id = identity.episode_id(*hashes, checkpoint, seed)
            if attempt := history.next_attempt(episode_id):
                yield Trial(
                    params=scenario.params,
                    task_hash=known["task_hash"],
                    base_scenario_hash=known["base_scenario_hash"],
                    seed=seed,
                    perturbations=scenario.variant.perturbations,
                    tag={
                        **known,
                        **arm,
                        "episode_id": episode_id,
                        "seed": seed,
                        "attempt": attempt,
                    },
                )
