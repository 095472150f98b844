"""The verdict on each candidate, and how far it can be trusted."""

from collections.abc import Sequence

import attrs
import numpy as np

from refractal_stats.comparing.estimation import Contrast, Judge, variance
from refractal_stats.episodes.grid import ABSENT, ERROR, Grid, Mask, known
from refractal_stats.estimates import (
    CrossChecks,
    Dichotomy,
    Difference,
    Extreme,
    Gate,
    Overall,
    Pattern,
    Verdict,
    gravest,
)
from refractal_stats.methods import resampling, score, sizing
from refractal_stats.methods.letters import letters
from refractal_stats.methods.score import Floats

POWER = 0.8
_MOST_PATTERNS = 256
_MOST_LETTERED = 26


@attrs.frozen(kw_only=True)
class Question:
    """What is asked of the results. In an import, an absent episode is like an error."""

    baseline: str
    candidates: tuple[str, ...]
    judge: Judge
    gate: Gate
    dichotomy: Dichotomy
    imported: bool

    def by_part(self, parts: Sequence[Grid]) -> list[tuple[Difference, ...]]:
        """Each part's differences, all in one family."""
        contrasts = [Contrast.of(part, self.baseline, c) for part in parts for c in self.candidates]
        judged, size = self.judge.family(contrasts), len(self.candidates)
        return [tuple(judged[start : start + size]) for start in range(0, len(judged), size)]


def judge_overall(
    question: Question, grid: Grid, parts: Sequence[Grid], by_part: Sequence[Sequence[Difference]]
) -> tuple[Overall, ...]:
    """`parts` are the tasks and levels, and `by_part` their differences."""
    baseline, judge = question.baseline, question.judge
    contrasts = [Contrast.of(grid, baseline, name) for name in question.candidates]
    unknown = [_unknown(question, grid, name).any() for name in question.candidates]
    worst, best = (_extremes(question, grid, parts, way) if any(unknown) else [] for way in (0, 1))
    found = []
    for index, each in enumerate(judge.overall(contrasts)):
        contrast, fixed = contrasts[index], each.units > 0 and not judge.anytime
        found.append(
            Overall(
                **attrs.asdict(each, recurse=False),
                gated=_gated(question, each, [part[index] for part in by_part]),
                detectable=_detectable(contrast, len(contrasts)) if fixed else None,
                worst_case=worst[index] if unknown[index] and each.units else None,
                best_case=best[index] if unknown[index] and each.units else None,
                cross_checks=_cross_checks(grid, contrast, question.dichotomy) if fixed else None,
            )
        )
    return tuple(found)


def _gated(question: Question, overall: Difference, parts: Sequence[Difference]) -> Verdict:
    if question.gate == "overall":
        return overall.verdict
    failing = ("worse", "unanswerable", "inconclusive")
    return gravest(overall.verdict, *(each.verdict for each in parts if each.verdict in failing))


def _unknown(question: Question, grid: Grid, candidate: str) -> Mask:
    """The pairs that an error broke."""
    arms = np.array([grid.of_arm(question.baseline), grid.of_arm(candidate)])
    absent = arms == ABSENT
    if grid.loose:
        lacking = grid.lacking(question.baseline) != grid.lacking(candidate)
        unknown: Mask = lacking | (arms == ERROR).any(axis=0)
        return unknown
    ran = ~absent.all(axis=0) if question.imported else ~absent.any(axis=0)
    broken: Mask = ran & (arms.min(axis=0) <= ERROR)
    return broken


def _extremes(question: Question, grid: Grid, parts: Sequence[Grid], outcome: int) -> list[Extreme]:
    """With `outcome` for each candidate's unknown episodes, and its opposite for the baseline's."""

    def filled(part: Grid, candidate: str) -> Contrast:
        first, second = part.of_arm(question.baseline), part.of_arm(candidate)
        values = np.where(second < 0, outcome, second) - np.where(first < 0, 1 - outcome, first)
        slots = part.paired(question.baseline, candidate) | _unknown(question, part, candidate)
        if part.loose:
            means = own(part, candidate, outcome, slots)
            means -= own(part, question.baseline, 1 - outcome, slots)
        else:
            means = part.unit_means(values, slots)
        return Contrast(
            baseline=question.baseline,
            candidate=candidate,
            values=known(means),
            pairs=int(slots.sum()),
        )

    def own(part: Grid, checkpoint: str, assumed: int, slots: Mask) -> Floats:
        """The checkpoint's rate over its own trials, in the units that have one of `slots`."""
        arm = part.of_arm(checkpoint)
        trials = ((arm != ABSENT) | part.lacking(checkpoint)) & part.in_units_with(slots)
        return part.unit_means(np.where(arm < 0, assumed, arm), trials)

    judge, names = question.judge, question.candidates
    deciding = parts if question.gate == "any" else ()
    members = judge.family([filled(part, c) for part in deciding for c in names], intervals=False)
    return [
        Extreme(
            difference=each.difference,
            interval=each.interval,
            verdict=_gated(question, each, members[index :: len(names)]),
        )
        for index, each in enumerate(judge.overall([filled(grid, name) for name in names]))
    ]


def _detectable(contrast: Contrast, candidates: int) -> float | None:
    units = len(contrast.values)
    return sizing.detectable(
        units, variance(contrast.values), contrast.pairs / units, POWER, score.ALPHA / candidates
    )


def _cross_checks(grid: Grid, contrast: Contrast, dichotomy: Dichotomy) -> CrossChecks:
    names = (contrast.baseline, contrast.candidate)
    first, second = _passed(grid, names, dichotomy)
    wins, losses = int((second & ~first).sum()), int((first & ~second).sum())
    pairs = (grid.of_arm(names[1]) - grid.of_arm(names[0]))[grid.paired(*names)]
    units = len(contrast.values)
    measurable = units > 1 and not grid.loose
    as_if_independent = variance(pairs.astype(np.float64)) / len(pairs) if measurable else 0
    return CrossChecks(
        bootstrap=resampling.bootstrap_interval(contrast.values),
        sign_flip_p=resampling.sign_flip_p(score.Sample.of(contrast.values, score.DIFFERENCE)),
        wins=wins,
        losses=losses,
        mcnemar_p=resampling.mcnemar_p(wins, losses),
        design_effect=(
            variance(contrast.values) / units / as_if_independent if as_if_independent else None
        ),
    )


def _passed(grid: Grid, names: Sequence[str], dichotomy: Dichotomy) -> Mask:
    """Whether each checkpoint passed each unit, on the slots in which all have an outcome."""
    slots = grid.compared(*names)
    rates = np.array([known(grid.unit_means(grid.of_arm(n), slots[n])) for n in names])
    passed: Mask = {"majority": rates > 0.5, "any": rates > 0, "all": rates == 1}[dichotomy]
    return passed


def patterns(grid: Grid, dichotomy: Dichotomy) -> tuple[Pattern, ...]:
    """The commonest first."""
    passed = _passed(grid, grid.checkpoints, dichotomy)
    packed = np.ascontiguousarray(np.packbits(passed, axis=0).T)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return tuple(
        Pattern(
            passed=tuple(grid.checkpoints[arm] for arm in np.flatnonzero(passed[:, first[index]])),
            units=int(counts[index]),
        )
        for index in np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    )


def letter_display(grid: Grid, ranked: Sequence[str], judge: Judge) -> dict[str, str] | None:
    """Every two of the `ranked` checkpoints are tested, in a family of their own."""
    if len(ranked) > _MOST_LETTERED:
        return None
    contrasts = [Contrast.of(grid, a, b) for i, a in enumerate(ranked) for b in ranked[i + 1 :]]
    judged = attrs.evolve(judge, margin=None).family(contrasts, intervals=False)
    apart = [(e.baseline, e.candidate) for e in judged if e.verdict in ("better", "worse")]
    return letters(ranked, apart)
