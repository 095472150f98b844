"""Perturbed episodes by level: who met the perturbation, and where each checkpoint breaks."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs
import numpy as np
import polars as pl

from refractal import Results
from refractal_stats.comparing.estimation import Judge
from refractal_stats.episodes.grid import ERROR, Grid, known
from refractal_stats.episodes.reading import FIELD, RECORD, UNPERTURBED
from refractal_stats.estimates import Breaking, Difference, Level, PerturbedRate, Sweep
from refractal_stats.methods import breaking
from refractal_stats.methods.score import Floats
from refractal_stats.wording import effect_on


@attrs.frozen(kw_only=True)
class Condition:
    """A level before it is judged. `never_met` and `refusals` are by checkpoint."""

    id: str
    level: float | None
    grid: Grid
    never_met: dict[str, int]
    refusals: dict[str, int]

    @property
    def refused(self) -> bool:
        """Whether episodes ran to an end or a refusal, and not one met the perturbation."""
        missed, scored = sum(self.never_met.values()), int((self.grid.outcomes >= 0).sum())
        return missed == scored and missed + sum(self.refusals.values()) > 0

    @property
    def scored(self) -> Grid:
        """The episodes that say something of the perturbation."""
        return self.grid.select(self.grid.firsts[:0]) if self.refused else self.grid

    def judged(self, judge: Judge, comparisons: Sequence[Difference]) -> Level:
        rates = []
        for name in self.grid.checkpoints:
            rate = judge.rate(self.grid, name)
            if self.refused:
                rate = attrs.evolve(rate, rate=None, interval=None)
            fields = attrs.asdict(rate, recurse=False)
            rates.append(
                PerturbedRate(**fields, never_met=self.never_met[name], refused=self.refusals[name])
            )
        return Level(
            id=self.id,
            level=self.level,
            refused=self.refused,
            checkpoints=tuple(rates),
            comparisons=tuple(comparisons),
        )


def find_sweeps(
    results: Results, grid: Grid, judge: Judge
) -> Iterator[tuple[Sweep, list[Condition]]]:
    """Each of the plan's sweeps, without its levels yet, and the conditions that become them."""
    for sweep in results.manifest.sweeps:
        texts = [level.perturbations for level in sweep.levels]
        candidates = grid.select(
            grid.where(
                pl.col("task_id").is_in(sweep.tasks)
                & pl.col("perturbations").is_in([UNPERTURBED, *texts])
            )
        )
        # A row carries the name of the first set that has its scenario, which may be another's.
        own = candidates.where(
            (pl.col("scenario_set") == sweep.scenario_set).any().over("task_id", "unit")
        )
        # With every episode here, a set that named none repeats another's scenarios.
        if not own.any() and len(grid.episodes) == results.manifest.episode_count:
            own = candidates.where(
                pl.col("perturbations").n_unique().over("task_id", "unit") > len(texts)
            )
        swept = candidates.select(own)
        start = f"{sweep.effect}{FIELD}{sweep.target or ''}{FIELD}"
        others = _others(texts[0], sweep.effect, sweep.target)
        # Unperturbed episodes lack the others too, so they are no level of the swept argument.
        neutral = None if others else sweep.neutral
        conditions = [_condition("unperturbed", neutral, _at(swept, UNPERTURBED), None)]
        conditions += [
            _condition(level.value, level.level, _at(swept, level.perturbations), start)
            for level in sweep.levels
        ]
        found = Sweep(
            id=sweep.scenario_set,
            effect=sweep.effect,
            target=sweep.target,
            argument=sweep.argument,
            others=others,
            levels=(),
            breaking=tuple(_breaking(conditions, judge)),
        )
        yield found, conditions


def find_perturbed_sets(results: Results, grid: Grid) -> list[Condition]:
    """Sets that perturb without a sweep."""
    swept = [sweep.scenario_set for sweep in results.manifest.sweeps]
    fixed = (pl.col("perturbations") != UNPERTURBED) & ~pl.col("scenario_set").is_in(swept)
    sets = grid.select(grid.where(fixed)).split("scenario_set")
    return [_condition(name, None, part, "") for name, part in sets]


def _others(perturbations: str, effect: str, target: str | None) -> tuple[str, ...]:
    """The names of a level's perturbations, apart from the swept one."""
    written = json.loads(perturbations)
    if len(written) < 2:
        return ()
    written.sort(key=lambda each: (each["type"], each.get("target")) != (effect, target))
    return tuple(effect_on(each["type"], each.get("target")) for each in written[1:])


def _at(grid: Grid, perturbations: str) -> Grid:
    return grid.select(grid.where(pl.col("perturbations") == perturbations))


def _condition(name: str, level: float | None, grid: Grid, start: str | None) -> Condition:
    """`start` begins the receipts that must have fired; None means that there are none."""
    never_met, refusals = dict.fromkeys(grid.checkpoints, 0), dict.fromkeys(grid.checkpoints, 0)
    for checkpoint in grid.checkpoints if start is not None else ():
        tally = grid.column("starts", checkpoint, grid.paired(checkpoint)).value_counts()
        never_met[checkpoint] = sum(
            n for text, n in tally.iter_rows() if not _met(text, start or "")
        )
        errored = grid.of_arm(checkpoint) == ERROR
        refusals[checkpoint] = int(grid.column("refused", checkpoint, errored).sum())
    return Condition(
        id=name, level=level, grid=grid.merged(), never_met=never_met, refusals=refusals
    )


def _met(starts: str, start: str) -> bool:
    receipts = [each for each in starts.split(RECORD) if each.startswith(start)]
    return bool(receipts) and all(each.endswith(f"{FIELD}fired") for each in receipts)


def _breaking(conditions: Sequence[Condition], judge: Judge) -> Iterator[Breaking]:
    unperturbed, *perturbed = conditions
    levels = [each.level for each in perturbed]
    # Words, or two pushes of one strength, have no order in which a rate could first fall.
    if (neutral := unperturbed.level) is None or None in levels or len(set(levels)) < len(levels):
        return
    sides: tuple[tuple[Literal["below", "above"], int], ...] = (("below", -1), ("above", 1))
    for side, sign in sides:
        away = {sign * ((each.level or 0) - neutral): each for each in perturbed}
        ordered = [away[distance] for distance in sorted(away) if distance > 0]
        for name in unperturbed.grid.checkpoints if ordered else ():
            untested = Breaking(
                id=name, side=side, status="undefined", tested=ordered[-1].level or 0
            )
            usable = [unperturbed, *(each for each in ordered if _tested(each, name))]
            excesses = _excesses(name, usable)
            if len(excesses) > 1 and (unperturbed.grid.of_arm(name) == 1).any():
                yield _cross(untested, sign, excesses, judge)
            else:
                yield untested


def _tested(condition: Condition, checkpoint: str) -> bool:
    return bool(condition.grid.paired(checkpoint).sum() > condition.never_met[checkpoint])


def _cross(blank: Breaking, sign: int, excesses: dict[float, Floats], judge: Judge) -> Breaking:
    levels = list(excesses)
    distances = sign * (np.array(levels) - levels[0])
    found, ends = breaking.estimate(distances, list(excesses.values()), judge.interval)

    def level(distance: float) -> float | None:
        return levels[0] + sign * distance if math.isfinite(distance) else None

    low, high = (level(end) for end in ends[::sign])
    estimate = attrs.evolve(blank, tested=levels[-1], interval=(low, high), status="beyond_range")
    if not math.isfinite(found):
        return estimate
    after = breaking.level_after(distances, found)
    first, second = sorted(levels[after - 1 : after + 1])
    return attrs.evolve(estimate, status="found", level=level(found), between=(first, second))


def _excesses(checkpoint: str, conditions: Sequence[Condition]) -> dict[float, Floats]:
    """By level, each unit's rate less half of its rate in the first condition, if it has both."""
    cell, plain = ("task_id", "unit"), conditions[0].grid
    halves = (
        plain.slots(*cell)
        .with_columns(half=plain.of_arm(checkpoint) / 2)
        .filter(plain.paired(checkpoint))
        .group_by(cell)
        .mean()
    )
    found = {}
    for each in conditions:
        grid = each.grid
        own = grid.slots(*cell).join(halves, cell, "left", maintain_order="left")["half"].to_numpy()
        both = grid.paired(checkpoint) & ~np.isnan(own)
        if both.any():
            found[each.level or 0.0] = known(grid.unit_means(grid.of_arm(checkpoint) - own, both))
    return found
