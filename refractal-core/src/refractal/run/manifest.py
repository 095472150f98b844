"""What a results folder is told of its plan."""

from collections import Counter
from collections.abc import Iterator

from refractal.catalog.hashing import canonical, digest, digest_text
from refractal.catalog.scenarios import variants
from refractal.plan.model import Plan, PlannedSet
from refractal.results.manifest import Level, Manifest, Sweep


def manifest_of(plan: Plan) -> Manifest:
    experiment = plan.experiment
    scenarios: Counter[str] = Counter()
    for each in (each for worker in plan.workers for each in worker.assignments):
        scenarios[each.task] += each.stop - each.start
    return Manifest(
        plan_id=plan.plan_id,
        checkpoints=tuple(planned.checkpoint.id for planned in experiment.checkpoints),
        tasks={task: scenarios[task] * experiment.seeds for task in experiment.tasks},
        sweeps=tuple(sweep for each in experiment.scenario_sets for sweep in _sweeps(each)),
        unpinned=tuple(each.checkpoint.id for each in experiment.checkpoints if not each.weights),
        grouping=grouping_of(plan),
    )


def grouping_of(plan: Plan) -> str:
    return digest(
        [
            {
                "id": each.definition.id,
                "tasks": sorted(each.tasks),
                "levels": [(v.text, v.level) for v in variants(each.definition.perturbations)],
                "rows": digest_text("".join(each.rows)),
            }
            for each in plan.experiment.scenario_sets
        ]
    )


def _sweeps(planned: PlannedSet) -> Iterator[Sweep]:
    perturbations = planned.definition.perturbations
    for swept in perturbations:
        for argument, values in swept.sweep.items():
            levels = [
                Level(level=variant.level, value=canonical(value), perturbations=variant.text)
                for value, variant in zip(values, variants(perturbations)[1:], strict=True)
            ]
            yield Sweep(
                scenario_set=planned.definition.id,
                tasks=planned.tasks,
                effect=swept.type,
                target=swept.target_text,
                argument=argument,
                neutral=planned.neutral_level,
                levels=tuple(dict.fromkeys(levels)),
            )
