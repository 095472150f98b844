"""Outcomes side by side: a row for each checkpoint, a slot for each task, scenario and seed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from refractal_stats.episodes.reading import Episodes
from refractal_stats.methods.score import Floats

Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]

ERROR, ABSENT = -1, -2


@attrs.frozen(eq=False)
class Grid:
    """An outcome is 1, 0, `ERROR` or `ABSENT`, and `rows` has each one's row in `episodes`.

    A unit's slots are neighbours, so any selection of slots keeps the order of the units.
    With `loose`, the arms have different numbers of trials of a unit, and nothing pairs them: all
    count, and those in one slot merely came in the same turn.
    """

    checkpoints: tuple[str, ...]
    episodes: Episodes
    outcomes: NDArray[np.int8]
    rows: NDArray[np.int32]
    units: NDArray[np.uint64]
    loose: bool = False

    @classmethod
    def of(cls, episodes: Episodes, checkpoints: Sequence[str], order: str = "unit") -> Self:
        """`order` is the column by which units are sorted."""
        slot, first = _number_slots(episodes.own["pair"].to_numpy(), episodes.own[order].to_numpy())
        kind, kinds = episodes.own["kind"].to_numpy(), episodes.kinds
        arms = kinds["checkpoint_id"].cast(pl.Enum(checkpoints)).to_physical().to_numpy()
        rows = np.full((len(checkpoints), len(first)), -1, np.int32)
        rows[arms[kind], slot] = np.arange(len(episodes), dtype=np.int32)
        stored = kinds["success"].cast(pl.Int8).fill_null(ERROR).to_numpy()[kind]
        outcomes = np.append(stored, np.int8(ABSENT))[rows]
        units = episodes.own["unit"].to_numpy()[first]
        return cls(tuple(checkpoints), episodes, outcomes, rows, units)

    def slots(self, *columns: str) -> pl.DataFrame:
        """Columns that each slot's episodes have in common."""
        rows = pl.Series(self.rows.max(axis=0).view(np.uint32))
        return pl.DataFrame(self.episodes.column(name, rows) for name in columns)

    def of_arm(self, checkpoint: str) -> NDArray[np.int8]:
        outcomes: NDArray[np.int8] = self.outcomes[self.checkpoints.index(checkpoint)]
        return outcomes

    def column(self, name: str, checkpoint: str, slots: Mask) -> pl.Series:
        """A column of one checkpoint's episodes, in slots where it has one."""
        rows = self.rows[self.checkpoints.index(checkpoint)][slots]
        return self.episodes.column(name, pl.Series(rows.view(np.uint32)))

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
        return np.repeat(self._totals(slots) > 0, np.diff(self.firsts, append=len(slots)))

    def where(self, condition: pl.Expr) -> Mask:
        slots = self.slots(*dict.fromkeys(condition.meta.root_names()))
        return slots.select(condition.fill_null(False)).to_series().to_numpy()

    def select(self, slots: Mask | Indexes) -> Self:
        return attrs.evolve(
            self,
            outcomes=self.outcomes[:, slots],
            rows=self.rows[:, slots],
            units=self.units[slots],
        )

    def split(self, column: str) -> Iterator[tuple[str, Self]]:
        """The slots of each value of `column`, by that value."""
        values = self.episodes.kinds[column].cast(pl.String)
        names = values.drop_nulls().unique().sort()
        codes = values.cast(pl.Enum(names)).to_physical().cast(pl.UInt32).fill_null(len(names))
        narrow = codes.to_numpy().astype(np.min_scalar_type(len(names)))
        own = narrow[self.slots("kind")["kind"].to_numpy()]
        groups = np.split(np.argsort(own, kind="stable"), np.cumsum(np.bincount(own)))
        for name, slots in zip(names, groups, strict=False):
            if len(slots):
                yield name, self.select(slots)

    def unit_means(self, values: NDArray[Any], slots: Mask) -> Floats:
        """The mean of `values` over `slots` in each unit, in order, with NaN where it has none."""
        with np.errstate(invalid="ignore"):
            return self._totals(values * slots) / self._totals(slots)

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
        return np.flatnonzero(self.units != np.concatenate([~self.units[:1], self.units[:-1]]))

    def _totals(self, values: NDArray[Any]) -> NDArray[np.int32]:
        return np.add.reduceat(values, self.firsts, dtype=np.int32)


def known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _number_slots(
    pairs: NDArray[np.uint64], order: NDArray[Any]
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Each episode's slot, and an episode of each slot. It takes half the memory of `np.unique`."""
    by_pair = np.argsort(pairs).astype(np.int32)
    ordered, opens = pairs[by_pair], np.ones(len(pairs), np.bool_)
    opens[1:] = ordered[1:] != ordered[:-1]
    del ordered
    first = by_pair[opens]
    ranked = np.argsort(order[first], kind="stable")
    place, slot = np.empty_like(first), np.empty_like(by_pair)
    place[ranked] = np.arange(len(ranked), dtype=np.int32)
    slot[by_pair] = place[np.cumsum(opens, dtype=np.int32) - 1]
    return slot, first[ranked]
