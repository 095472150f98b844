"""The results of some of a plan's workers, read without the parts of all the others."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl

from refractal.catalog.hashing import digest_text
from refractal.plan.model import Assignment, Plan, Worker
from refractal.results.folder import Results, WritableResults
from refractal.results.rows import COLUMNS, SETTLED
from refractal.results.store import Store
from refractal.run.manifest import manifest_of
from refractal.run.trials import scenario_columns


def _layout(plan: Plan) -> str:
    """Plans for other hardware have one id and the same workers' names, but other shares."""
    shares = [[(a.task, a.start, a.stop) for a in worker.assignments] for worker in plan.workers]
    return digest_text(repr(shares))[:12]


def writer_of(plan: Plan, worker: Worker) -> str:
    """What the names of a worker's parts start with."""
    return f"{worker.id}.{_layout(plan)}"


def _hashes(plan: Plan, assignment: Assignment, last_unit: str | None) -> Iterator[str]:
    rows = scenario_columns(plan.experiment, assignment.task, assignment.start, assignment.stop)
    return (c["scenario_hash"] for _, c in rows if last_unit is None or c["unit_id"] <= last_unit)


class Share(WritableResults):
    """Its manifest counts only these workers' episodes, of the units up to `last_unit`."""

    def __init__(
        self, store: Store, plan: Plan, workers: Sequence[Worker], last_unit: str | None = None
    ) -> None:
        self._hashes: dict[str, list[str]] = defaultdict(list)
        for each in (each for worker in workers for each in worker.assignments):
            self._hashes[each.task] += _hashes(plan, each, last_unit)
        tasks = {task: len(own) * plan.experiment.seeds for task, own in self._hashes.items()}
        super().__init__(store, attrs.evolve(manifest_of(plan), tasks=tasks))
        self._ids = {worker.id for worker in workers}
        self._of_this_layout = re.compile(rf"parts/(.*)\.{_layout(plan)}-").match

    def _parts(self) -> list[str]:
        writers = ((name, self._of_this_layout(name)) for name in super()._parts())
        return [name for name, writer in writers if not writer or writer[1] in self._ids]

    def _scan(self, names: Sequence[str], schema: dict[str, Any] = COLUMNS) -> pl.LazyFrame:
        own = (
            (pl.col("task_id") == task)
            & pl.col("scenario_hash").is_in(pl.Series(hashes, dtype=pl.String).implode())
            for task, hashes in self._hashes.items()
        )
        return super()._scan(names, schema).filter(pl.any_horizontal(own))


def unfinished(
    plan: Plan, workers: Sequence[Worker], results: Results, last_unit: str | None
) -> tuple[Worker, ...]:
    """The workers that would find an episode to run."""
    each = plan.experiment.seeds * len(plan.experiment.checkpoints)
    scenario = pl.col("scenario_hash").str.head(15).str.to_integer(base=16)
    rows = results.episodes([pl.col("task_id").cast(pl.Categorical), scenario, SETTLED])
    counts = rows.lazy().group_by("task_id", "scenario_hash").agg(pl.col("settled").sum())
    complete = counts.filter(pl.col("settled") == each).sort("scenario_hash").collect()
    done = {
        task: frame["scenario_hash"].to_numpy() for (task,), frame in complete.group_by("task_id")
    }

    def is_done(assignment: Assignment) -> bool:
        own = (int(text[:15], 16) for text in _hashes(plan, assignment, last_unit))
        if (known := done.get(assignment.task)) is None:
            return next(own, None) is None
        keys = np.fromiter(own, np.int64)
        return bool((known.take(known.searchsorted(keys), mode="clip") == keys).all())

    return tuple(worker for worker in workers if not all(map(is_done, worker.assignments)))
