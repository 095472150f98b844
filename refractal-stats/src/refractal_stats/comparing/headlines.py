"""The episodes that decide: the unperturbed ones, or else each perturbed set by itself."""

from collections.abc import Sequence

import attrs
import polars as pl

from refractal import Results
from refractal_stats.comparing.sweeps import Condition
from refractal_stats.episodes.grid import Grid
from refractal_stats.episodes.reading import UNPERTURBED


@attrs.frozen(kw_only=True)
class Headline:
    """`scenario_set` is None for the unperturbed episodes."""

    scenario_set: str | None
    grid: Grid


def find(results: Results, grid: Grid, fixed: Sequence[Condition]) -> list[Headline]:
    """`fixed` are the sets that perturb without a sweep."""
    plain = grid.where(pl.col("perturbations") == UNPERTURBED)
    if plain.any() or results.manifest.sweeps or not fixed:
        return [Headline(scenario_set=None, grid=grid.select(plain).merged())]
    return [Headline(scenario_set=each.id, grid=each.scored) for each in fixed]


def are_all_in(results: Results, found: Sequence[Headline]) -> bool:
    """Whether the episodes so far include each headline that the whole plan has."""
    names = {each.scenario_set for each in found}
    if None in names or not (plan := results.plan):
        return True
    return all(each.definition.id in names for each in plan.experiment.scenario_sets)
