"""The columns that a comparison needs, read once and kept small."""

from collections.abc import Sequence

import polars as pl

from refractal import Results

UNPERTURBED = "[]"
HASHED = ("checkpoint", "scene", "task")
# Separators in the `starts` column, which no effect, target or status contains.
FIELD, RECORD = "\x1f", "\x1e"

_LABELS = (
    "checkpoint_id",
    "scene_id",
    "task_id",
    "scenario_set",
    "failure_reason",
    "served_by",
    "reused_from",
    "versions",
)
_AS_STORED = (
    "seed",
    "success",
    "phase_outcomes",
    "started_at",
    "duration_sec",
    "identity_verified",
    "seed_delivered",
    "tolerance",
    "start_state",
    "final_state",
)


def key(column: str) -> pl.Expr:
    """A long digest as 64 bits, which group and sort in far less memory."""
    return pl.when(pl.col(column).is_not_null()).then(pl.col(column).hash())


def pair_key() -> pl.Expr:
    """Equal for episodes of one task, scenario and seed."""
    return pl.struct("task_id", "scenario_hash", "seed").hash()


def read_episodes(results: Results) -> pl.DataFrame:
    """One row an episode. `start` and `final` are equal within a pair when its states are, and
    `ending` is equal across the seeds of a scenario when theirs are."""
    rows = results.episodes(
        [
            pl.col(*_LABELS).cast(pl.Categorical),
            *_AS_STORED,
            *(key(f"{kind}_hash").alias(f"{kind}_hash") for kind in HASHED),
            pl.col("perturbations").fill_null(UNPERTURBED).cast(pl.Categorical),
            pl.col("error_kind").eq_missing("refused").alias("refused"),
            _starts().cast(pl.Categorical).alias("starts"),
            key("unit_id").alias("unit"),
            key("scenario_hash").alias("scenario"),
            key("start_digest").alias("start"),
            key("final_digest").alias("final"),
            pair_key().alias("pair"),
            (pl.col("width").cast(pl.Int64) * 2**32 + pl.col("lane")).alias("seat"),
        ]
    ).with_columns(ending=pl.col("final"))
    if rows["tolerance"].count():
        rows = rows.with_columns(
            start=_within_tolerance("start", ["pair"]),
            final=_within_tolerance("final", ["pair"]),
            ending=_within_tolerance("final", ["checkpoint_id", "task_id", "scenario"]),
        )
    return rows.drop("tolerance", "start_state", "final_state")


def _starts() -> pl.Expr:
    """The effect, target and status of each perturbation's start, as one text."""
    field = pl.element().struct.field
    text = pl.concat_str(
        field("effect"), field("target").fill_null(""), field("status"), separator=FIELD
    )
    start = pl.when(field("event") == "start").then(text)
    return pl.col("receipts").list.eval(start).list.join(RECORD).fill_null("")


def _within_tolerance(digest: str, group: Sequence[str]) -> pl.Expr:
    """The digest of the group's first episode, for each episode whose state is close to its."""
    state = pl.col(f"{digest}_state")
    peers = [*map(pl.col, group), state.list.len().alias("size"), pl.col("success").is_null()]
    gaps = (state - state.first().over(peers)).list.eval(pl.element().abs().fill_nan(float("inf")))
    close = gaps.list.max() <= pl.col("tolerance")
    return pl.when(close).then(pl.col(digest).first().over(peers)).otherwise(pl.col(digest))
