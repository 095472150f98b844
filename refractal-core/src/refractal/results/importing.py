"""Storing episodes that ran elsewhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from refractal import formats
from refractal.catalog.hashing import digest
from refractal.errors import RefractalError
from refractal.results.folder import MANIFEST, Results, WritableResults, open_results
from refractal.results.manifest import FORMAT_VERSION, Manifest
from refractal.results.rows import COLUMNS
from refractal.results.store import Store, locate

_REQUIRED = ("episode_id", "unit_id", "checkpoint_id", "task_id", "scenario_hash", "seed")


def store_results(
    location: str | Path,
    episodes: pl.DataFrame,
    *,
    checkpoints: Sequence[str],
    source: Mapping[str, Any],
) -> Results:
    """Write one row for each episode under `location`, in a folder named by their digest.

    Missing columns become null. `source` is JSON data that says where the episodes came from.
    An episode that any checkpoint ran counts as planned for all of them.
    """
    for name in set(episodes.columns) - set(COLUMNS):
        raise RefractalError(f"results have no column {name}")
    rows = episodes.select(
        (pl.col(name) if name in episodes.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in COLUMNS.items()
    ).with_columns(pl.col("attempt").fill_null(1))
    for name in (name for name in _REQUIRED if rows[name].has_nulls()):
        raise RefractalError(f"every episode needs its {name}")
    if rows["episode_id"].is_duplicated().any():
        raise RefractalError("two episodes have one episode_id")
    if (rows["success"].is_null() != rows["error"].is_not_null()).any():
        raise RefractalError("every episode needs either a success or an error")
    told = rows.select(*_REQUIRED, "success", "error", "params").sort("episode_id")
    plan_id = digest({"checkpoints": list(checkpoints), "episodes": told.write_csv()})
    planned = rows.unique(["task_id", "scenario_hash", "seed"], maintain_order=True)["task_id"]
    manifest = Manifest(
        plan_id=plan_id,
        checkpoints=tuple(checkpoints),
        tasks=dict(Counter(planned)),
        source=dict(source),
    )
    store = Store(locate(location) / plan_id)
    results = WritableResults(store, manifest)
    if store.read(MANIFEST) is None:
        results.publish("import", rows)
        results.gather()
        store.write(MANIFEST, formats.encode(manifest, FORMAT_VERSION))
    return open_results(store.root)
