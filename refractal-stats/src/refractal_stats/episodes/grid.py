"""Outcomes side by side: a row for each checkpoint, a slot for each task, scenario and seed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from refractal_stats.methods.score import Floats

Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]

ERROR, ABSENT = -1, -2
_SLOT_COLUMNS = ("unit", "seed", "scene_id", "task_id", "scenario_set", "perturbations")


@attrs.frozen(eq=False)
class Grid:
    """An outcome is 1, 0, `ERROR` or `ABSENT`, and `rows` has each one's row in `episodes`.

    A unit's slots are neighbours, so any selection of slots keeps the order of the units.
    With `loose`, the arms have different numbers of trials of a unit, and nothing pairs them: all
    count, and those in one slot merely came in the same turn.
    """

    checkpoints: tuple[str, ...]
    episodes: pl.DataFrame
    outcomes: NDArray[np.int8]
    rows: Indexes
    units: NDArray[np.uint64]
    loose: bool = False

    @classmethod
    def of(cls, episodes: pl.DataFrame, checkpoints: Sequence[str], order: str = "unit") -> Self:
        """`order` is the column by which units are sorted."""
        _, first, slot = np.unique(
            episodes["pair"].to_numpy(), return_index=True, return_inverse=True
        )
        ranked = np.argsort(episodes[order].to_numpy()[first], kind="stable")
        place = np.empty_like(ranked)
        place[ranked] = np.arange(len(ranked))
        arm = episodes["checkpoint_id"].cast(pl.Enum(checkpoints)).to_physical().to_numpy()
        rows = np.full((len(checkpoints), len(first)), -1)
        rows[arm, place[slot]] = np.arange(episodes.height)
        stored = episodes["success"].cast(pl.Int8).fill_null(ERROR).to_numpy()
        outcomes = np.append(stored, np.int8(ABSENT))[rows]
        units = episodes["unit"].to_numpy()[first[ranked]]
        return cls(tuple(checkpoints), episodes, outcomes, rows, units)

    @cached_property
    def slots(self) -> pl.DataFrame:
        """What each slot's episodes have in common."""
        return self.episodes.select(pl.col(_SLOT_COLUMNS).gather(pl.Series(self.rows.max(axis=0))))

    def of_arm(self, checkpoint: str) -> NDArray[np.int8]:
        outcomes: NDArray[np.int8] = self.outcomes[self.checkpoints.index(checkpoint)]
        return outcomes

    def column(self, name: str, checkpoint: str, slots: Mask) -> pl.Series:
        """A column of one checkpoint's episodes, in slots where it has one."""
        return self.episodes[name].gather(self.rows[self.checkpoints.index(checkpoint)][slots])

    def paired(self, *checkpoints: str) -> Mask:
        """The slots in which all of these have an outcome."""
        paired: Mask = np.all([self.of_arm(name) >= 0 for name in checkpoints], axis=0)
        return paired

    def compared(self, *checkpoints: str) -> dict[str, Mask]:
        """The slots in which each one's outcome counts when these are compared."""
        paired = self.paired(*checkpoints)
        if not self.loose:
            return dict.fromkeys(checkpoints, paired)
        shared = self.in_units_with(paired)
        return {name: self.paired(name) & shared for name in checkpoints}

    def lacking(self, checkpoint: str) -> Mask:
        """The slots of the units in which the checkpoint has no episode at all."""
        return ~self.in_units_with(self.of_arm(checkpoint) != ABSENT)

    def in_units_with(self, slots: Mask) -> Mask:
        """Every slot of each unit that has one of `slots`."""
        return (np.bincount(self._numbers, slots) > 0)[self._numbers]

    def where(self, condition: pl.Expr) -> Mask:
        return self.slots.select(condition.fill_null(False)).to_series().to_numpy()

    def select(self, slots: Mask | Indexes) -> Self:
        return attrs.evolve(
            self,
            outcomes=self.outcomes[:, slots],
            rows=self.rows[:, slots],
            units=self.units[slots],
        )

    def split(self, column: str) -> Iterator[tuple[str, Self]]:
        """The slots of each value of `column`, by that value."""
        groups = self.slots.select(column).with_row_index().group_by(column).agg("index")
        groups = groups.drop_nulls(column).sort(pl.col(column).cast(pl.String))
        for name, slots in zip(groups[column], groups["index"], strict=True):
            yield name, self.select(slots.to_numpy())

    def unit_means(self, values: NDArray[Any], slots: Mask) -> Floats:
        """The mean of `values` over `slots` in each unit, in order, with NaN where it has none."""
        totals = np.bincount(self._numbers, values * slots)
        with np.errstate(invalid="ignore"):
            return totals / np.bincount(self._numbers, slots)

    def rates(self, checkpoint: str) -> Floats:
        outcomes = self.of_arm(checkpoint)
        return self.unit_means(outcomes, outcomes >= 0)

    def differences(self, baseline: str, candidate: str) -> Floats:
        if self.loose:
            return self.rates(candidate) - self.rates(baseline)
        values = self.of_arm(candidate) - self.of_arm(baseline)
        return self.unit_means(values, self.paired(baseline, candidate))

    @cached_property
    def firsts(self) -> Indexes:
        """The first slot of each unit."""
        return np.flatnonzero(np.diff(self._numbers, prepend=-1))

    @cached_property
    def _numbers(self) -> Indexes:
        return np.cumsum(self.units != np.concatenate([self.units[:1], self.units[:-1]]))


def known(values: Floats) -> Floats:
    return values[~np.isnan(values)]
