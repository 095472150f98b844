"""The steps of a comparison, in order."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import attrs
import polars as pl

from refractal import RefractalError, Results, did_you_mean
from refractal_stats.comparing import cautions, overall, provenance, regions, sweeps, tallies
from refractal_stats.comparing.estimation import Judge, check_margin
from refractal_stats.comparison import Comparison
from refractal_stats.episodes import refusals
from refractal_stats.episodes.grid import ABSENT, Grid
from refractal_stats.episodes.loading import load_grid, opened
from refractal_stats.episodes.reading import UNPERTURBED
from refractal_stats.estimates import Dichotomy, Difference, Gate, Level, Rate, Scene, Stopped, Task


@attrs.frozen(kw_only=True)
class Study:
    """A comparison, with the outcomes behind it for a report to draw."""

    comparison: Comparison
    grid: Grid
    fields: list[regions.Field]


def compare(
    results: Results | str | Path,
    *,
    baseline: str | None = None,
    margin: float | None = None,
    gate: Gate = "overall",
    dichotomy: Dichotomy = "majority",
) -> Comparison:
    """Compare each checkpoint of a run with `baseline`, by default the catalog's first.

    `results` is what `refractal.open_results` returns, or a location that holds one plan's results.
    The options are those of `refractal compare`. Raises `RefractalError` when the results cannot
    support a comparison.
    """
    with opened(results) as results:
        return study(results, baseline, margin, gate, dichotomy).comparison


def study(
    results: Results, baseline: str | None, margin: float | None, gate: Gate, dichotomy: Dichotomy
) -> Study:
    manifest, stopping = results.manifest, results.stopping
    question = _question(results, baseline, margin, gate, dichotomy)
    baseline, judge = question.baseline, question.judge
    grid = load_grid(results, baseline, stopping.units if stopping else None)
    refusals.check_outcomes(grid, baseline, imported=question.imported)

    found = dict(grid.split("task_id"))
    tasks = {name: found.get(name) or grid.select(grid.firsts[:0]) for name in manifest.tasks}
    swept = list(sweeps.find_sweeps(results, grid))
    fixed = sweeps.find_perturbed_sets(results, grid)
    conditions = [*(each for _, levels in swept for each in levels), *fixed]
    # A lone task is the overall difference again, and would only enlarge the family.
    parts = [*tasks.values()] if len(tasks) > 1 else []
    parts += [each.grid for each in conditions if not each.refused]
    by_part = question.by_part(parts)
    differences = dict(zip(parts, by_part, strict=True))
    comparisons = overall.judge_overall(question, grid, parts, by_part)
    names = attrs.fields_dict(Difference)
    plain = tuple(Difference(**{n: getattr(each, n) for n in names}) for each in comparisons)
    unanswered = [
        Difference(baseline=baseline, candidate=c, units=0, pairs=0) for c in question.candidates
    ]

    def rates(part: Grid) -> tuple[Rate, ...]:
        return tuple(judge.rate(part, name) for name in grid.checkpoints)

    def levels(conditions: Sequence[sweeps.Condition]) -> tuple[Level, ...]:
        return tuple(c.judged(judge, differences.get(c.grid, unanswered)) for c in conditions)

    checkpoints = rates(grid)
    ranked = sorted((r for r in checkpoints if r.units), key=lambda each: -(each.rate or 0))
    unperturbed = grid.select(grid.where(pl.col("perturbations") == UNPERTURBED))
    scenes = tuple(
        Scene(id=n, checkpoints=rates(part)) for n, part in unperturbed.split("scene_id")
    )
    del unperturbed
    fields = regions.fields(grid)
    stopped = None
    if stopping:
        stopped = Stopped(
            units=len(stopping.units),
            planned_units=stopping.planned_units,
            decided=stopping.decision is not None,
        )
    source = manifest.source or {}
    missing = _missing(manifest.episode_count, grid, stopped)
    comparison = Comparison(
        plan_id=manifest.plan_id,
        margin=judge.margin,
        gate=gate,
        dichotomy=dichotomy,
        complete=not source.get("partial") if question.imported else not missing,
        episodes_planned=manifest.episode_count,
        episodes_missing=missing,
        stopping=stopped,
        checkpoints=checkpoints,
        comparisons=comparisons,
        letters=overall.letter_display(grid, [each.id for each in ranked], judge),
        tasks=tuple(
            Task(id=name, checkpoints=rates(part), comparisons=differences.get(part, plain))
            for name, part in tasks.items()
        ),
        scenes=scenes,
        sweeps=tuple(attrs.evolve(sweep, levels=levels(own)) for sweep, own in swept),
        perturbed_sets=levels(fixed),
        patterns=overall.patterns(grid, dichotomy),
        phases=tallies.phases(grid, list(tasks)),
        failure_reasons=tallies.failure_reasons(grid, list(tasks)),
        exploratory_regions=regions.explore(fields, baseline, question.candidates, judge),
        origins=tallies.origins(grid),
    )
    warnings = (
        *cautions.about(comparison, grid, imported=question.imported),
        *provenance.unpinned(manifest.unpinned),
        *map(str, source.get("notes", ())),
    )
    return Study(comparison=attrs.evolve(comparison, warnings=warnings), grid=grid, fields=fields)


def _question(
    results: Results, baseline: str | None, margin: float | None, gate: Gate, dichotomy: Dichotomy
) -> overall.Question:
    for name, value, kind in (("gate", gate, Gate), ("dichotomy", dichotomy, Dichotomy)):
        if value not in get_args(kind):
            raise RefractalError(f"unknown {name} {value}{did_you_mean(value, get_args(kind))}")
    check_margin(margin)
    checkpoints = results.manifest.checkpoints
    baseline = refusals.choose_baseline(results, baseline)
    if stopping := results.stopping:
        fixed = stopping.options.get("margin")
        if baseline != checkpoints[0] or margin not in (None, fixed):
            asked = "no margin" if fixed is None else f"the margin {fixed:g}"
            raise RefractalError(
                f"this run's stopping rule was set for the baseline {checkpoints[0]} and {asked},"
                " and cannot answer another question; leave out --baseline and --margin, or run"
                " the whole plan into another folder, with --reuse"
            )
        if not stopping.units:
            raise RefractalError(
                "no round is complete yet; `refractal run --until-decided` resumes"
            )
        margin = fixed
    candidates = tuple(name for name in checkpoints if name != baseline)
    return overall.Question(
        baseline=baseline,
        candidates=candidates,
        judge=Judge(margin=margin, anytime=stopping is not None, candidates=len(candidates)),
        gate=gate,
        dichotomy=dichotomy,
        imported=results.manifest.source is not None,
    )


def _missing(planned: int, grid: Grid, stopped: Stopped | None) -> int:
    """A run that stopped with every episode of its rounds misses none."""
    if grid.loose:
        return sum(int(grid.lacking(name).sum()) for name in grid.checkpoints)
    whole = len(grid.firsts) == (stopped and stopped.units) and ABSENT not in grid.outcomes
    return 0 if stopped and stopped.decided and whole else planned - len(grid.episodes)
