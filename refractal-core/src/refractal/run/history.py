"""What earlier runs have published, which is all that resuming needs."""

import itertools
from collections.abc import Collection, Iterable

import polars as pl

from refractal.plan.expansion import scenarios
from refractal.plan.model import Plan, Worker
from refractal.results.folder import Results, open_results

_SETTLED = 0


class History:
    def __init__(self, results: Results, tasks: Collection[str]) -> None:
        rows = results.episodes(["episode_id", "task_id", "attempt", "error_kind"])
        rows = rows.filter(pl.col("task_id").is_in(list(tasks)))
        retry = pl.col("error_kind") != "refused"
        following = pl.when(retry).then(pl.col("attempt") + 1).otherwise(_SETTLED)
        self._next = dict(rows.select("episode_id", following.alias("next")).iter_rows())

    def next_attempt(self, episode_id: str) -> int | None:
        """None for an episode that has its verdict, or a refusal that another try would repeat."""
        return self._next.get(episode_id, 1) or None


def has_finished(plan: Plan, workers: Iterable[Worker], location: str) -> bool:
    """Whether every episode of these workers has its verdict, whoever ran it."""
    experiment = plan.experiment
    rows = open_results(location).episodes(["task_id", "scenario_hash", "success"]).drop_nulls()
    for each in (each for worker in workers for each in worker.assignments):
        own = itertools.islice(scenarios(experiment.sets_of(each.task)), each.start, each.stop)
        hashes = [scenario.digest.hex() for scenario in own]
        done = rows.filter(pl.col("task_id") == each.task, pl.col("scenario_hash").is_in(hashes))
        if len(done) < len(hashes) * experiment.seeds * len(experiment.checkpoints):
            return False
    return True
