"""Keeping, beside the results, the plan and the catalog that made them."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from refractal import formats
from refractal.catalog.hashing import canonical
from refractal.catalog.scenarios import variants
from refractal.episode.opening import catalog_path
from refractal.plan.model import Plan, PlannedSet
from refractal.plan.planfile import encode_plan
from refractal.results.folder import MANIFEST
from refractal.results.manifest import FORMAT_VERSION, Level, Manifest, Sweep
from refractal.results.store import Store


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
                target=swept.target,
                argument=argument,
                neutral=planned.neutral_level,
                levels=tuple(dict.fromkeys(levels)),
            )


def archive(store: Store, plan: Plan) -> None:
    """The manifest comes last: a folder that has one has all the rest."""
    for name, text in plan.catalog_files.items():
        store.write(f"catalog/{name}", text.encode())
    for path in set(_hashed_files(plan)):
        relative = Path(os.path.relpath(path, plan.root))
        if os.pardir not in relative.parts and path.is_file():
            store.write(f"catalog/{relative.as_posix()}", path)
    store.write("plan.json", encode_plan(plan, store.root))
    store.write(MANIFEST, formats.encode(manifest_of(plan), FORMAT_VERSION))


def _hashed_files(plan: Plan) -> Iterator[Path]:
    experiment = plan.experiment
    names = [name for each in experiment.checkpoints for name in each.sources]
    names += [name for each in experiment.tasks.values() for name in each.sources]
    names += [name for each in experiment.scenario_sets for name in each.sources]
    for planned in experiment.scenes.values():
        identity = planned.facts.identity
        names += [
            *identity.get("assets", ()),
            *identity.get("sources", ()),
            *planned.metric_sources,
        ]
        folder = catalog_path(plan.root, planned.scene.model or "").parent
        yield from (folder / name for name in identity.get("model", ()))
    yield from (plan.root / name for name in names)
