"""From result rows to episodes, to pairs of episodes, to one value for each unit."""

import polars as pl

COLUMNS = (
    "checkpoint_id",
    "task_id",
    "unit_id",
    "scenario_hash",
    "seed",
    "success",
    "start_digest",
    "final_digest",
    "start_state",
)


def compact(rows: pl.DataFrame) -> pl.DataFrame:
    """The episodes, with long digests as 64-bit keys, which group and join in far less memory.

    Episodes with one `pair` have the same task, scenario and seed. `start` is null where the start
    cannot be checked: an engine that stores the state repeats it only within a tolerance.
    """
    keyed = rows.lazy().select(
        pl.col("checkpoint_id", "task_id").cast(pl.Categorical),
        "seed",
        "success",
        unit=_key("unit_id"),
        scenario=_key("scenario_hash"),
        start=pl.when(pl.col("start_state").is_null()).then(_key("start_digest")),
        final=_key("final_digest"),
    )
    return keyed.with_columns(pair=pl.struct("task_id", "scenario", "seed").hash()).collect()


def pair(episodes: pl.DataFrame, baseline: str, candidate: str) -> pl.DataFrame:
    """The pairs in which both checkpoints have an outcome. `value` is candidate minus baseline."""
    scored = episodes.lazy().filter(pl.col("success").is_not_null())
    first = scored.filter(pl.col("checkpoint_id") == baseline)
    second = scored.filter(pl.col("checkpoint_id") == candidate)
    return (
        first.join(second, on="pair")
        .select(
            "task_id",
            "seed",
            "unit",
            value=pl.col("success_right").cast(pl.Int8) - pl.col("success").cast(pl.Int8),
            same_unit=pl.col("unit") == pl.col("unit_right"),
            same_start=pl.col("start") == pl.col("start_right"),
            same_final=pl.col("final") == pl.col("final_right"),
        )
        .collect()
    )


def unit_means(frame: pl.DataFrame, column: str) -> pl.Series:
    """The mean of `column` in each unit, whatever seeds, tasks and perturbations the unit spans."""
    known = frame.lazy().select("unit", column).drop_nulls()
    return known.group_by("unit").agg(pl.col(column).mean()).collect()[column]


def _key(column: str) -> pl.Expr:
    return pl.when(pl.col(column).is_not_null()).then(pl.col(column).hash())
