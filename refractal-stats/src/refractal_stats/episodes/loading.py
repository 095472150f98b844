"""From a results folder to a checked `Grid`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import attrs
import polars as pl

from refractal import RefractalError, Results, open_results
from refractal_stats.episodes import refusals
from refractal_stats.episodes.grid import Grid
from refractal_stats.episodes.reading import key, read_episodes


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
    listed = pl.DataFrame({"unit_id": units or []}, {"unit_id": pl.String})
    turns = listed.select(unit=key("unit_id")).with_row_index("turn")
    episodes = read_episodes(results, None if units is None else turns["unit"])
    refusals.check_hashes(episodes)
    refusals.check_planned(results, episodes)
    if units is not None:
        episodes = attrs.evolve(episodes, own=episodes.own.join(turns, on="unit").rechunk())
    grid = Grid.of(episodes, results.manifest.checkpoints, "unit" if units is None else "turn")
    refusals.check_slots(grid)
    refusals.check_starts(grid, baseline)
    return attrs.evolve(grid, loose=bool((results.manifest.source or {}).get("uneven_trials")))
