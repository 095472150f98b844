"""What a reader must know before trusting the numbers."""

import itertools
import json
from collections.abc import Iterator

import numpy as np
import polars as pl

from refractal_stats import places
from refractal_stats.comparing import provenance
from refractal_stats.comparison import Comparison
from refractal_stats.episodes.grid import Grid, Mask, known
from refractal_stats.estimates import Extreme, Level
from refractal_stats.methods import score
from refractal_stats.wording import count, listing, points, span

_FEWEST_TO_BOOTSTRAP = 20
_UNITS_AT_ONCE = 5000
_START_INDEX, _START_SEED = "init_state_index", "seed"
_BREAKDOWNS = {
    "invalid_action": "a policy gave an action that could not be applied",
    "diverged": "the simulation blew up",
}
_VERDICTS = {
    "better": "better",
    "worse": "a regression",
    "no_difference": "no clear difference",
    "non_inferior": "a pass",
    "inconclusive": "inconclusive",
    "unanswerable": "unanswerable",
}


def about(comparison: Comparison, grid: Grid, *, imported: bool) -> Iterator[str]:
    yield from _missing(comparison, imported)
    yield from _errors(comparison, grid)
    yield from _breakdowns(comparison, grid)
    yield from _unmet(comparison)
    yield from provenance.about(comparison, grid)
    yield from _shared_starts(comparison, grid)
    yield from _idle_seeds(grid)
    yield from _identical_arms(comparison, grid)
    yield from _few_units(comparison)
    yield from _hidden_by_overall(comparison)


def _missing(comparison: Comparison, imported: bool) -> Iterator[str]:
    missing, planned = comparison.episodes_missing, comparison.episodes_planned
    if missing and imported:
        yield (
            f"The import lacks {missing:,} of {count(planned, 'episode')}: another checkpoint ran"
            " them. The differences use only what both arms ran."
        )
    elif missing:
        resume = "`refractal run --until-decided`" if comparison.stopping else "`refractal run`"
        yield (
            f"The run is partial: {planned - missing:,} of {count(planned, 'episode')}. Those that"
            f" finish first may not be typical; {resume} resumes the plan."
        )


def _errors(comparison: Comparison, grid: Grid) -> Iterator[str]:
    for rate in comparison.checkpoints:
        if rate.errors:
            yield (
                f"{rate.id} had an error in {rate.errors:,} of"
                f" {count(rate.episodes + rate.errors, 'episode')}. Errors are not failures: they"
                f"{'' if grid.loose else ' and their pairs'} are left out."
            )
    unknown = (
        "errors and missing episodes"
        if comparison.episodes_missing and comparison.complete
        else "errors"
    )
    for each in comparison.comparisons:
        if not (each.worst_case and each.best_case):
            continue
        ways = [("against", each.worst_case), ("in favour of", each.best_case)]
        if each.gated == "worse":
            ways.reverse()
        way, case = next((found for found in ways if found[1].verdict != each.gated), ways[0])
        yield (
            f"The {unknown} could {'' if each.fragile else 'not '}change the verdict: if all had"
            f" gone {way} {each.candidate}, it would {'' if each.fragile else 'still '}be"
            f" {_outcome(case)}."
        )


def _breakdowns(comparison: Comparison, grid: Grid) -> Iterator[str]:
    """Failures that more often come from a fault in the setup than from a lack of skill."""
    tally = grid.episodes.tally()
    for reason, meaning in _BREAKDOWNS.items():
        failed = tally.filter(pl.col("failure_reason") == reason)
        if failed.is_empty():
            continue
        found = dict(failed.group_by("checkpoint_id").agg(pl.sum("episodes")).rows())
        rates = sorted(comparison.checkpoints, key=lambda rate: rate.id not in found)
        counts = [f"{found.get(r.id, 0):,} of {r.episodes:,} for {r.id}" for r in rates]
        details = failed.drop_nulls("failure_detail").sort("checkpoint_id", "failure_detail")
        examples = details.select("checkpoint_id", "failure_detail").head(1).rows()
        yield (
            f"Episodes failed with {reason}, as {meaning}: {listing(counts, 6)}. They count as"
            " failures, so rule out a fault in the setup."
            + "".join(f" In one of {name}'s: {text:.300}" for name, text in examples)
        )


def _outcome(case: Extreme) -> str:
    assert case.difference is not None
    assert case.interval is not None
    return f"{_VERDICTS[case.verdict]} ({points(case.difference)} points, {span(case.interval)})"


def _unmet(comparison: Comparison) -> Iterator[str]:
    if refused := places.refused(comparison):
        yield (
            f"Refused: no episode met the perturbation {listing(refused)}, so a rate there would"
            " say nothing of it. Each ended first or had its receipt refused; give it an earlier"
            " at_step, or see `refractal status`."
        )
    groups = [(sweep.id, sweep.levels) for sweep in comparison.sweeps]
    groups += [(level.id, (level,)) for level in comparison.perturbed_sets]
    for name, levels in groups:
        if uneven := [level for level in levels if _uneven(level)]:
            arms = zip(*(level.checkpoints for level in uneven), strict=True)
            counts = [f"{sum(rate.never_met for rate in arm):,} for {arm[0].id}" for arm in arms]
            where = f" at {listing([level.id for level in uneven])}" if len(levels) > 1 else ""
            yield (
                f"On {name}{where}, the arms differ in how many episodes never met the"
                f" perturbation: {listing(counts, 6)}. Those count, so ending sooner can pass for"
                " robustness; an earlier at_step tells the two apart."
            )


def _uneven(level: Level) -> bool:
    counts = {rate.never_met for rate in level.checkpoints if rate.episodes}
    return len(counts) > 1 and not level.refused


def _shared_starts(comparison: Comparison, grid: Grid) -> Iterator[str]:
    """Scenarios whose only difference is meant to pick a start, and did not."""
    units = _start_pickers(grid)
    if units.is_empty():
        return
    picking = pl.Series(grid.units).is_in(units["unit"].implode()).to_numpy()
    found = pl.concat(
        _twins(grid, units, picking, each.baseline, each.candidate)
        for each in comparison.comparisons
    )
    if counts := found.unique().group_by("task_id").len().sort("task_id").rows():
        where = listing([f"{number:,} on {task}" for task, number in counts])
        yield (
            f"Scenarios that differ only in {_START_INDEX} or {_START_SEED} began in the same"
            f" state: at least {where}. One start then counts as several, and the intervals are"
            " too narrow. Check that the scene uses that parameter and does not seed itself."
        )


def _start_pickers(grid: Grid) -> pl.DataFrame:
    """Those with such a parameter, among the few thousand units whose parameters were kept."""
    rows = []
    for unit, text in grid.episodes.parameters.items():
        if f'"{_START_INDEX}"' in text or f'"{_START_SEED}"' in text:
            params = json.loads(text)
            rest = {k: v for k, v in params.items() if k not in (_START_INDEX, _START_SEED)}
            if rest != params:
                rows.append((unit, json.dumps(rest, sort_keys=True), _START_SEED in params))
    schema = {"unit": pl.UInt64, "rest": pl.String, "seeded": pl.Boolean}
    return pl.DataFrame(rows, schema, orient="row")


def _twins(grid: Grid, units: pl.DataFrame, among: Mask, first: str, second: str) -> pl.DataFrame:
    """The tasks and units that share a start with another. One replicate is enough to tell."""
    slots = among & grid.paired(first, second)
    seeds = grid.column("seed", first, slots)
    slots[slots] = (seeds == seeds.min()).fill_null(False).to_numpy() if len(seeds) else False
    names = ("task_id", "unit", "perturbations", "start", "final")
    pairs = pl.DataFrame(grid.column(name, first, slots) for name in names)
    # A seed may also drive what happens later, which then shows in how the episodes end.
    later = pl.when("seeded").then(pl.struct("final", "other").hash()).alias("later")
    return (
        pairs.with_columns(other=grid.column("final", second, slots))
        .drop_nulls("start")
        .join(units, on="unit")
        .with_columns(later)
        .filter(pl.n_unique("unit").over("task_id", "rest", "perturbations", "start", "later") > 1)
        .select(pl.col("task_id").cast(pl.String), "unit")
    )


def _idle_seeds(grid: Grid) -> Iterator[str]:
    """Checkpoints that, on some task, end every scenario in one state whatever the seed."""
    for checkpoint in sorted(grid.checkpoints):
        own = _idle_by_task(grid, checkpoint)
        if idle := own.filter("idle")["task_id"].to_list():
            where = "" if len(idle) == own.height else f" on {listing(idle)}"
            yield (
                f"Seeds changed nothing for {checkpoint}{where}: each scenario ended in the same"
                " state under every seed. The repeats add no evidence; more scenarios would."
            )


def _idle_by_task(grid: Grid, checkpoint: str) -> pl.DataFrame:
    """For each task with a scenario of several seeds, whether all such ended alike."""
    ending, scored = pl.col("ending"), grid.paired(checkpoint)
    # A few units at a time keep the groups small.
    edges = [0, *grid.firsts[_UNITS_AT_ONCE::_UNITS_AT_ONCE], len(scored)]
    tasks = []
    for start, stop in itertools.pairwise(edges):
        part = grid.select(start + np.flatnonzero(scored[start:stop]))
        names = ("task_id", "scenario", "ending")
        tasks.append(
            pl.DataFrame(part.column(n, checkpoint, part.paired(checkpoint)) for n in names)
            .drop_nulls("ending")
            .group_by("task_id", "scenario")
            .agg(seeds=pl.len(), least=ending.min(), most=ending.max())
            .filter(pl.col("seeds") > 1)
            .group_by("task_id")
            .agg(idle=(pl.col("least") == pl.col("most")).all())
        )
    return pl.concat(tasks).group_by("task_id").agg(pl.all("idle")).sort("task_id")


def _identical_arms(comparison: Comparison, grid: Grid) -> Iterator[str]:
    for each in comparison.comparisons:
        first, second = each.baseline, each.candidate
        paired = grid.paired(first, second)
        if not each.pairs or (grid.of_arm(first) != grid.of_arm(second))[paired].any():
            continue
        if grid.loose and known(grid.differences(first, second)).any():
            continue
        same = grid.column("final", first, paired) == grid.column("final", second, paired)
        if same.fill_null(False).all():
            yield (
                f"{first} and {second} behaved identically: every pair ended in the same state."
                " Check that they load different weights."
            )
        else:
            yield f"{first} and {second} had the same outcome in every pair."


def _few_units(comparison: Comparison) -> Iterator[str]:
    candidates = len(comparison.comparisons)
    for each in comparison.comparisons:
        if each.verdict != "no_difference" or not each.cross_checks:
            continue
        all_lost = score.Sample.of(np.full(each.units, -1.0), score.DIFFERENCE)
        if score.p_value(all_lost) * candidates >= score.ALPHA:
            yield (
                f"With {count(each.units, 'scenario')}, even losing every pair might not show"
                f" {each.candidate} to be worse. Add scenarios; more seeds will not help."
            )
        elif each.cross_checks.sign_flip_p * candidates < score.ALPHA:
            yield (
                f"The sign-flip test finds a difference for {each.candidate} where the gate does"
                " not. More scenarios will settle it; more seeds will not."
            )
    for sweep in comparison.sweeps:
        units = min(rate.units for rate in sweep.levels[0].checkpoints)
        if sweep.breaking and units < _FEWEST_TO_BOOTSTRAP:
            yield (
                f"With {count(units, 'scenario')}, the intervals of the breaking levels on"
                f" {sweep.id} may be too narrow. Give it at least {_FEWEST_TO_BOOTSTRAP}."
            )
        if sweep.breaking and comparison.stopping:
            yield f"The intervals of the breaking levels on {sweep.id} do not allow for stopping."


def _hidden_by_overall(comparison: Comparison) -> Iterator[str]:
    """Tasks and levels that the overall verdict does not speak for."""
    for each in comparison.comparisons:
        if each.verdict == "unanswerable":
            continue
        worse = places.judged(comparison, each.candidate, "worse")
        if worse and each.gated != "worse":
            yield (
                f"{each.candidate} is worse than {each.baseline} {listing(worse)}. Only the"
                " overall difference decides, unless you compare with --gate any."
            )
        if unpaired := places.judged(comparison, each.candidate, "unanswerable"):
            yield (
                f"{each.candidate} and {each.baseline} have no pairs {listing(unpaired)}, which"
                " the overall difference therefore leaves out."
            )
