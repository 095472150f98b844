"""From a factored experiment to each task's scenarios, and to `plan_id`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from refractal.catalog import identity
from refractal.catalog.scenarios import Variant, variants
from refractal.plan.model import Experiment, PlannedSet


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
