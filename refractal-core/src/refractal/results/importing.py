"""Storing episodes that ran elsewhere."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from refractal.errors import RefractalError, did_you_mean
from refractal.hashing import digest
from refractal.results.folder import (
    EPISODES,
    Results,
    WritableResults,
    open_results,
    write_manifest,
)
from refractal.results.manifest import MANIFEST, Manifest
from refractal.results.rows import COLUMNS
from refractal.results.store import open_store

_REQUIRED = ("episode_id", "unit_id", "checkpoint_id", "task_id", "scenario_hash", "seed")
_SLOT = ("task_id", "scenario_hash", "seed")


def store_results(
    location: str | Path,
    episodes: pl.DataFrame,
    *,
    checkpoints: Sequence[str],
    source: Mapping[str, Any],
) -> Results:
    """Write one row for each episode under `location`, in a folder named by their digest.

    Missing columns become null. `source` is JSON data that says where the episodes came from.
    An episode that any checkpoint ran counts as planned for all of them. Storing the same episodes
    again replaces only `source`.
    """
    rows = _as_stored(episodes)
    _check(rows, checkpoints)
    plan_id = digest({"checkpoints": list(checkpoints), "episodes": _content(rows)})
    planned = rows.unique(_SLOT, maintain_order=True)["task_id"]
    manifest = Manifest(
        plan_id=plan_id,
        checkpoints=tuple(checkpoints),
        tasks=dict(Counter(planned)),
        source=dict(source),
    )
    store = open_store(location) / plan_id
    if store.read(MANIFEST) is None or store.size(EPISODES) is None:
        results = WritableResults(store, manifest)
        results.publish("import", rows)
        results.gather()
    write_manifest(store, manifest)
    return open_results(str(store))


def _as_stored(episodes: pl.DataFrame) -> pl.DataFrame:
    for name in (name for name in episodes.columns if name not in COLUMNS):
        raise RefractalError(f"results have no column {name}{did_you_mean(name, COLUMNS)}")
    if episodes.is_empty():
        raise RefractalError("there are no episodes to store")
    # A cast would turn a score of 0.3 into a success, and the seed 1.5 into 1.
    for name, kind in episodes.schema.items():
        wanted = COLUMNS[name]
        if (wanted == pl.Boolean and kind not in (pl.Boolean, pl.Null)) or (
            wanted == pl.Int64 and kind.is_float()
        ):
            raise RefractalError(f"the column {name} must be {wanted}, not {kind}")
    absent = (pl.lit(None).alias(name) for name in COLUMNS if name not in episodes.columns)
    try:
        rows = episodes.with_columns(absent).select(pl.col(n).cast(k) for n, k in COLUMNS.items())
    except pl.exceptions.PolarsError as error:
        raise RefractalError(f"a column has the wrong type: {str(error).splitlines()[0]}") from None
    return rows.with_columns(pl.col("attempt").fill_null(1))


def _check(rows: pl.DataFrame, checkpoints: Sequence[str]) -> None:
    for name in (name for name in _REQUIRED if rows[name].has_nulls()):
        raise RefractalError(f"every episode needs its {name}")
    if sorted(checkpoints) != (found := sorted(rows["checkpoint_id"].unique())):
        raise RefractalError(f"checkpoints must name each of {', '.join(found)} once")
    if rows["episode_id"].is_duplicated().any():
        raise RefractalError("two episodes have one episode_id")
    if rows.select("checkpoint_id", *_SLOT).is_duplicated().any():
        raise RefractalError("two episodes have one checkpoint, task, scenario and seed")
    if (rows["success"].is_null() != rows["error"].is_not_null()).any():
        raise RefractalError("every episode needs either a success or an error")


def _content(rows: pl.DataFrame) -> dict[str, str]:
    """A digest of each column that has any value, whatever the order of the rows."""
    used = rows.select(column.name for column in rows if column.count()).sort("episode_id")
    return {c.name: hashlib.sha256(ascii(c.to_list()).encode()).hexdigest() for c in used}
