"""From a results folder to a checked `Grid`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import polars as pl

from refractal import RefractalError, Results, open_results
from refractal_stats.episodes import refusals
from refractal_stats.episodes.grid import Grid
from refractal_stats.episodes.reading import key, read_episodes

MOST_EXPLORED = 5000


@contextmanager
def opened(results: Results | str | Path) -> Iterator[Results]:
    """The results, with their location put before any refusal that lacks it."""
    if isinstance(results, str | Path):
        results = open_results(results)
    try:
        yield results
    except RefractalError as error:
        if results.location in str(error):
            raise
        raise RefractalError(f"{results.location}: {error}") from None


def load_grid(results: Results, baseline: str, units: Sequence[str] | None = None) -> Grid:
    """Every episode, or only those of `units`, which then keep their order."""
    episodes = read_episodes(results)
    refusals.check_hashes(results, episodes)
    refusals.check_planned(results, episodes)
    if units is not None:
        listed = pl.DataFrame({"unit_id": units}, {"unit_id": pl.String})
        turns = listed.select(unit=key("unit_id")).with_row_index("turn")
        episodes = episodes.join(turns, on="unit")
    grid = Grid.of(episodes, results.manifest.checkpoints, "unit" if units is None else "turn")
    refusals.check_slots(grid)
    refusals.check_starts(grid, baseline)
    return attrs.evolve(grid, loose=bool((results.manifest.source or {}).get("uneven_trials")))


def load_parameters(results: Results, grid: Grid) -> dict[int, dict[str, Any]]:
    """The scenario parameters of up to `MOST_EXPLORED` units, chosen blindly, by their key."""
    chosen = pl.Series(np.sort(grid.units[grid.firsts])[:MOST_EXPLORED])
    unit = pl.struct(unit=key("unit_id"), params="params")
    wanted = key("unit_id").is_in(chosen.implode()) & pl.col("params").is_not_null()
    rows = results.episodes([unit.filter(wanted).alias("row")]).unnest("row").unique("unit")
    return {unit: json.loads(params) for unit, params in rows.iter_rows()}
