"""The results of some of a plan's workers, read without the parts of all the others."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from refractal.hashing import digest_text
from refractal.plan.model import Assignment, Plan, Worker
from refractal.plan.work import scenario_columns, scenarios
from refractal.results.archive import manifest_of
from refractal.results.folder import Results, WritableResults
from refractal.results.rows import COLUMNS, SETTLED
from refractal.results.store import Store

_SETTLED = 0


class History:
    def __init__(self, results: Results) -> None:
        retry = pl.col("error_kind") != "refused"
        following = pl.when(retry).then(pl.col("attempt") + 1).otherwise(_SETTLED)
        self._next = dict(results.episodes(["episode_id", following.alias("next")]).iter_rows())

    def next_attempt(self, episode_id: str) -> int | None:
        """None for an episode that has its verdict, or a refusal that another try would repeat."""
        return self._next.get(episode_id, 1) or None


def _layout(plan: Plan) -> str:
    """Plans for other hardware have one id and the same workers' names, but other shares."""
    shares = [[(a.task, a.start, a.stop) for a in worker.assignments] for worker in plan.workers]
    return digest_text(repr(shares))[:12]


def writer_of(plan: Plan, worker: Worker) -> str:
    """What the names of a worker's parts start with."""
    return f"{worker.id}.{_layout(plan)}"


def _hashes(
    plan: Plan, workers: Sequence[Worker], last_unit: str | None
) -> Iterator[tuple[Worker, str, list[str]]]:
    """Each assignment's worker, task and scenarios, going through a task's scenarios only once."""
    experiment = plan.experiment

    def due(task: str, start: int) -> Iterator[str | None]:
        if last_unit is None:
            every = scenarios(experiment.sets_of(task))
            return (each.digest.hex() for each in itertools.islice(every, start, None))
        rows = scenario_columns(experiment, task, start)
        return (c["scenario_hash"] if c["unit_id"] <= last_unit else None for _, c in rows)

    shares: dict[str, list[tuple[Assignment, Worker]]] = defaultdict(list)
    for worker in workers:
        for each in worker.assignments:
            shares[each.task].append((each, worker))
    for task, own in shares.items():
        own.sort(key=lambda share: share[0].start)
        hashes = due(task, reached := own[0][0].start)
        for each, worker in own:
            found = itertools.islice(hashes, each.start - reached, each.stop - reached)
            yield worker, task, list(filter(None, found))
            reached = each.stop


class Share(WritableResults):
    """Its manifest counts only these workers' episodes, of the units up to `last_unit`."""

    def __init__(
        self, store: Store, plan: Plan, workers: Sequence[Worker], last_unit: str | None = None
    ) -> None:
        self._hashes: dict[str, list[str]] = defaultdict(list)
        for _, task, hashes in _hashes(plan, workers, last_unit):
            self._hashes[task] += hashes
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
    settled: dict[str, list[NDArray[np.int64]]] = defaultdict(list)
    for batch in results.batches(["task_id", scenario, SETTLED]):
        for (task,), rows in batch.filter("settled").group_by("task_id"):
            settled[task].append(rows["scenario_hash"].to_numpy())
    done = {task: np.sort(np.concatenate(settled.pop(task))) for task in [*settled]}
    left = set()
    for worker, task, hashes in _hashes(plan, workers, last_unit):
        keys = np.array([int(text[:15], 16) for text in hashes], np.int64)
        known = done.get(task, keys[:0])
        if (known.searchsorted(keys, "right") - known.searchsorted(keys) != each).any():
            left.add(worker.id)
    return tuple(worker for worker in workers if worker.id in left)
