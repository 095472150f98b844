"""The steps of a comparison, in order."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import attrs

from refractal import RefractalError, Results, did_you_mean
from refractal_stats.comparing import cautions, overall, provenance, regions, sweeps, tallies
from refractal_stats.comparing.estimation import Judge, check_margin
from refractal_stats.comparing.gating import Question
from refractal_stats.comparing.headlines import Headline
from refractal_stats.comparing.scope import Answers, Scope
from refractal_stats.comparison import Comparison
from refractal_stats.episodes import baselines, refusals
from refractal_stats.episodes.grid import ABSENT, Grid
from refractal_stats.episodes.loading import load_grid, opened
from refractal_stats.estimates import (
    Dichotomy,
    Difference,
    Gate,
    Level,
    Overall,
    Rate,
    Scene,
    Stopped,
    Task,
    gravest,
)
from refractal_stats.wording import names_taken_as_starts


@attrs.frozen(kw_only=True)
class Study:
    """A comparison, with the outcomes behind it for a report to draw."""

    comparison: Comparison
    grid: Grid
    headlines: list[Headline]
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
    questions = _questions(results, baseline, margin, gate, dichotomy)
    grid = load_grid(results, baseline, stopping.units if stopping else None)
    question = max(questions, key=lambda each: bool(grid.paired(each.baseline).any()))
    baseline, judge = question.baseline, question.judge
    refusals.check_outcomes(grid, baseline, imported=question.imported)

    scope = Scope.of(results, grid, judge)
    answers = scope.answer(question)
    needs_baseline, needs_starts, notes = _unsaid(
        results, grid, scope, questions, question, answers
    )
    comparisons = _comparisons(question, scope, answers, needs_baseline or needs_starts)
    if stopping and stopping.decision and len(stopping.units) < stopping.planned_units:
        comparisons = tuple(map(_cut_short, comparisons))
    unanswered = tuple(
        Difference(baseline=baseline, candidate=c, units=0, pairs=0) for c in question.candidates
    )

    def differences(*parts: Grid) -> tuple[Difference, ...]:
        """Those of the first part that was judged."""
        judged = (tuple(each.found for each in answers[p]) for p in parts if p in answers)
        return next(judged, unanswered)

    def rates(part: Grid) -> tuple[Rate, ...]:
        return tuple(judge.rate(part, name) for name in grid.checkpoints)

    def levels(conditions: Sequence[sweeps.Condition]) -> tuple[Level, ...]:
        return tuple(c.judged(judge, differences(c.grid)) for c in conditions)

    lead, *apart = scope.headlines
    checkpoints = rates(grid if apart else lead.grid)
    if apart:
        # A rate over several perturbed sets would depend on which of them were listed.
        checkpoints = tuple(attrs.evolve(each, rate=None, interval=None) for each in checkpoints)
    ranked = sorted((r for r in checkpoints if r.units), key=lambda each: -(each.rate or 0))
    scenes = () if lead.scenario_set else lead.grid.split("scene_id")
    fields = regions.fields(grid)
    stopped = _stopped(results)
    missing, complete = _completeness(results, grid, stopped)
    comparison = Comparison(
        plan_id=manifest.plan_id,
        margin=judge.margin,
        gate=gate,
        dichotomy=dichotomy,
        needs_baseline=needs_baseline and complete,
        needs_starts=needs_starts and complete,
        complete=complete,
        episodes_planned=manifest.episode_count,
        episodes_missing=missing,
        stopping=stopped,
        checkpoints=checkpoints,
        comparisons=comparisons,
        letters=None if apart else overall.letter_display(lead.grid, [r.id for r in ranked], judge),
        tasks=tuple(
            Task(
                id=name,
                scenario_set=each.scenario_set,
                checkpoints=rates(part),
                comparisons=differences(part, each.grid),
            )
            for each in scope.headlines
            for name, part in scope.tasks[each.scenario_set].items()
        ),
        scenes=tuple(Scene(id=name, checkpoints=rates(part)) for name, part in scenes),
        sweeps=tuple(attrs.evolve(sweep, levels=levels(own)) for sweep, own in scope.swept),
        perturbed_sets=levels(scope.fixed),
        patterns=() if apart else overall.patterns(lead.grid, dichotomy),
        phases=tallies.phases(grid, scope.planned),
        failure_reasons=tallies.failure_reasons(grid, scope.planned),
        exploratory_regions=regions.explore(fields, baseline, question.candidates, judge),
        repeats=tallies.repeats(grid),
        draws=tallies.draws(grid),
        origins=tallies.origins(grid),
    )
    warnings = (
        *cautions.about(comparison, grid, imported=question.imported),
        *provenance.unpinned(manifest.unpinned),
        *map(str, (manifest.source or {}).get("notes", ())),
        *notes,
    )
    comparison = attrs.evolve(comparison, warnings=warnings)
    return Study(comparison=comparison, grid=grid, headlines=scope.headlines, fields=fields)


def _unsaid(
    results: Results,
    grid: Grid,
    scope: Scope,
    questions: Sequence[Question],
    asked: Question,
    answers: Answers,
) -> tuple[bool, bool, list[str]]:
    """Whether the verdict depends on an unsaid baseline, or on unsaid starts, with any notes."""
    codes = [scope.exit_code(e, answers if e is asked else scope.answer(e)) for e in questions]
    needs_starts, notes = False, []
    if unshared := _with_own_starts(results, grid):
        other = Scope.of(results, unshared, asked.judge)
        needs_starts = codes != [other.exit_code(each, other.answer(each)) for each in questions]
        if baselines.is_early_sheet(results):
            notes.append(names_taken_as_starts(len(unshared.firsts), len(grid.firsts)))
    return len(set(codes)) > 1, needs_starts, notes


def _with_own_starts(results: Results, grid: Grid) -> Grid | None:
    """The other reading of a sheet whose tasks share scenario names, unless the import chose."""
    if not baselines.is_sheet(results) or (results.manifest.source or {}).get("shared_starts"):
        return None
    unshared = grid.by_cell()
    return unshared if len(unshared.firsts) > len(grid.firsts) else None


def _comparisons(
    question: Question, scope: Scope, answers: Answers, is_open: bool
) -> tuple[Overall, ...]:
    family = len(scope.headlines) * len(question.candidates)
    found = [
        overall.judge_overall(
            question, each, judged, [answers[part][index] for part in scope.parts(each)], family
        )
        for each in scope.headlines
        for index, judged in enumerate(answers[each.grid])
    ]
    return tuple(attrs.evolve(e, gated="inconclusive") if is_open else e for e in found)


def _cut_short(each: Overall) -> Overall:
    """A run that was stopped by another verdict than today's has not looked for a regression."""
    if each.verdict != "no_difference":
        return each
    gated = gravest(each.gated, "inconclusive")
    return attrs.evolve(each, verdict="inconclusive", reason="stopped_early", gated=gated)


def _questions(
    results: Results, baseline: str | None, margin: float | None, gate: Gate, dichotomy: Dichotomy
) -> list[Question]:
    """One for each checkpoint that could be the baseline."""
    for name, value, kind in (("gate", gate, Gate), ("dichotomy", dichotomy, Dichotomy)):
        if value not in get_args(kind):
            raise RefractalError(f"unknown {name} {value}{did_you_mean(value, get_args(kind))}")
    check_margin(margin)
    checkpoints, choices = results.manifest.checkpoints, baselines.choices(results, baseline)
    if stopping := results.stopping:
        fixed = stopping.options.get("margin")
        if choices != checkpoints[:1] or margin not in (None, fixed):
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
    return [
        Question(
            baseline=choice,
            candidates=tuple(name for name in checkpoints if name != choice),
            judge=Judge(margin=margin, anytime=stopping is not None),
            gate=gate,
            dichotomy=dichotomy,
            imported=results.manifest.source is not None,
        )
        for choice in choices
    ]


def _stopped(results: Results) -> Stopped | None:
    if not (stopping := results.stopping):
        return None
    decided = stopping.decision is not None
    return Stopped(units=len(stopping.units), planned_units=stopping.planned_units, decided=decided)


def _completeness(results: Results, grid: Grid, stopped: Stopped | None) -> tuple[int, bool]:
    """How many episodes are missing, and whether there can be a verdict all the same."""
    if (source := results.manifest.source) is not None:
        return _unmatched(grid), not source.get("partial")
    missing = _missing(results.manifest.episode_count, grid, stopped)
    return missing, not missing


def _unmatched(grid: Grid) -> int:
    """What an import lacks. An episode that others only left blank is reported as their error."""
    scored = (grid.outcomes >= 0).any(axis=0)
    if grid.loose:
        return sum(int((grid.lacking(name) & scored).sum()) for name in grid.checkpoints)
    return int(((grid.outcomes == ABSENT) & scored).sum())


def _missing(planned: int, grid: Grid, stopped: Stopped | None) -> int:
    """A run that stopped with every episode of its rounds misses none."""
    whole = len(grid.firsts) == (stopped and stopped.units) and ABSENT not in grid.outcomes
    return 0 if stopped and stopped.decided and whole else planned - len(grid.episodes)
