"""Outcomes that are not known, and the differences that they could have made."""

import attrs
import numpy as np
import polars as pl

from refractal_stats.comparing.estimation import Contrast
from refractal_stats.episodes.grid import ABSENT, ERROR, Grid, Mask, known
from refractal_stats.methods.score import Floats

_BREAKDOWNS = ("diverged", "invalid_action")


def doubting(grid: Grid, baseline: str) -> Grid:
    """With the baseline's failures that say nothing of its skill as errors.

    They are those in which the simulation blew up, and all on a task where it never ended in any
    other way than that or an invalid action.
    """
    reasons = grid.episodes.kinds["failure_reason"].cast(pl.String)
    if not reasons.is_in(_BREAKDOWNS).any():
        return grid
    scored = grid.paired(baseline)
    own = grid.column("failure_reason", baseline, scored).cast(pl.String).fill_null("")
    tasks, ran = grid.tasks[scored], ~own.is_in(_BREAKDOWNS).to_numpy()
    broken = (own == "diverged").to_numpy() | ~np.isin(tasks, tasks[ran])
    outcomes = grid.outcomes.copy()
    outcomes[grid.checkpoints.index(baseline), np.flatnonzero(scored)[broken]] = ERROR
    return attrs.evolve(grid, outcomes=outcomes)


def pairs(grid: Grid, baseline: str, candidate: str, *, imported: bool) -> Mask:
    """The pairs that lack an outcome. In an import, an episode that only one arm has is one."""
    arms = np.array([grid.of_arm(baseline), grid.of_arm(candidate)])
    absent = arms == ABSENT
    if grid.loose:
        lacking = grid.lacking(baseline) != grid.lacking(candidate)
        unknown: Mask = lacking | (arms == ERROR).any(axis=0)
        return unknown
    ran = ~absent.all(axis=0) if imported else ~absent.any(axis=0)
    broken: Mask = ran & (arms.min(axis=0) <= ERROR)
    return broken


def against(grid: Grid, baseline: str, candidate: str, *, imported: bool) -> Grid:
    """With each unknown outcome a success of the baseline or a failure of the candidate."""
    grid = doubting(grid, baseline)
    unknown, outcomes = pairs(grid, baseline, candidate, imported=imported), grid.outcomes.copy()
    for name, assumed in ((baseline, 1), (candidate, 0)):
        outcomes[grid.checkpoints.index(name), unknown & ~grid.paired(name)] = assumed
    return attrs.evolve(grid, outcomes=outcomes)


def filled(grid: Grid, baseline: str, candidate: str, unknown: Mask, outcome: int) -> Contrast:
    """With `outcome` for the candidate's unknown episodes, and its opposite for the baseline's."""
    slots = grid.paired(baseline, candidate) | unknown

    def cells(checkpoint: str, assumed: int) -> Floats:
        arm, trials = grid.of_arm(checkpoint), slots
        if grid.loose:
            trials = ((arm != ABSENT) | grid.lacking(checkpoint)) & grid.in_cells_with(slots)
        return grid.cell_means(np.where(arm < 0, assumed, arm), trials)

    bar = cells(baseline, 1 - outcome)
    values = grid.over_tasks(cells(candidate, outcome) - bar)
    return Contrast(
        baseline=baseline,
        candidate=candidate,
        values=known(values),
        pairs=int(slots.sum()),
        bar=known(grid.over_tasks(bar)),
    )
