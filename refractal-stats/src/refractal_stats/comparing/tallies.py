"""Plain counts of episodes: phases reached, reasons for failure, and how each arm ran."""

from collections.abc import Sequence

import polars as pl

from refractal_stats.episodes.grid import Grid
from refractal_stats.estimates import Origin, Share

_ARM = ("task_id", "checkpoint_id")


def phases(grid: Grid, tasks: Sequence[str]) -> tuple[Share, ...]:
    """In the order written. A phase with no predicate has no outcome, and is left out."""
    entries = (
        grid.episodes.lazy()
        .filter(pl.col("success").is_not_null())
        .select(*_ARM, entry=pl.col("phase_outcomes").map.entries())
        .explode("entry")
        .unnest("entry")
        .drop_nulls("value")
        .group_by(*_ARM, name="key")
        .agg(count=pl.col("value").sum(), episodes=pl.len())
    )
    written = (
        grid.episodes.lazy()
        .filter(pl.col("success").is_not_null())
        .group_by("task_id")
        .agg(pl.col("phase_outcomes").first())
        .select("task_id", name=pl.col("phase_outcomes").map.keys())
        .explode("name")
        .with_row_index("rank")
    )
    ranked = entries.join(written, on=["task_id", "name"], how="left")
    return _shares(ranked.collect(engine="streaming"), grid, tasks)


def failure_reasons(grid: Grid, tasks: Sequence[str]) -> tuple[Share, ...]:
    """The commonest first. A reason that one arm has on a task is counted for all that ran it."""
    scored = grid.episodes.lazy().filter(pl.col("success").is_not_null())
    reason = pl.col("failure_reason").cast(pl.String).fill_null("unspecified")
    failed = scored.filter(~pl.col("success")).group_by(*_ARM, name=reason).len("count")
    counts = (
        scored.group_by(*_ARM)
        .len("episodes")
        .join(failed.select("task_id", "name").unique(), on="task_id")
        .join(failed, on=[*_ARM, "name"], how="left")
        .with_columns(pl.col("count").fill_null(0))
        .with_columns(rank=-pl.col("count").cast(pl.Int64).sum().over("task_id", "name"))
    )
    return _shares(counts.collect(), grid, tasks)


def _shares(counts: pl.DataFrame, grid: Grid, tasks: Sequence[str]) -> tuple[Share, ...]:
    ordered = counts.sort(
        pl.col("task_id").cast(pl.Enum(tasks)),
        "rank",
        "name",
        pl.col("checkpoint_id").cast(pl.Enum(grid.checkpoints)),
    )
    rows = ordered.select("name", "count", "episodes", task="task_id", checkpoint="checkpoint_id")
    return tuple(Share(**row) for row in rows.iter_rows(named=True))


def origins(grid: Grid) -> tuple[Origin, ...]:
    started, stamp = pl.col("started_at"), "%Y-%m-%dT%H:%M:%SZ"
    arms = grid.episodes.group_by(id="checkpoint_id").agg(
        first_started=started.min().dt.to_string(stamp),
        last_started=started.max().dt.to_string(stamp),
        reused=pl.col("reused_from").count(),
        served_by=pl.col("served_by").unique().drop_nulls(),
        unverified=pl.col("identity_verified").not_().sum(),
        unseeded=pl.col("seed_delivered").not_().sum(),
    )
    rows = arms.sort(pl.col("id").cast(pl.Enum(grid.checkpoints))).iter_rows(named=True)
    return tuple(Origin(served_by=tuple(sorted(row.pop("served_by"))), **row) for row in rows)
