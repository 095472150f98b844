"""Rates, differences and verdicts from any selection of slots."""

from collections.abc import Sequence

import attrs
import numpy as np

from refractal import RefractalError
from refractal_stats.episodes.grid import ERROR, Grid, known
from refractal_stats.estimates import Difference, Interval, Rate, Reason, Verdict
from refractal_stats.methods import score, sequence
from refractal_stats.methods.score import ALPHA, DIFFERENCE, RATE, Floats


def check_margin(margin: float | None) -> None:
    if margin is not None and not 0 < margin < 1:
        raise RefractalError(
            f"the margin is a fraction between 0 and 1, not {margin:g}; 5 points is 0.05"
        )


@attrs.frozen(kw_only=True)
class Contrast:
    """The values of the units in which a candidate and the baseline have pairs, in order.

    `bar` has the baseline's rates there, which are all that the candidate can lose.
    """

    baseline: str
    candidate: str
    values: Floats
    pairs: int
    bar: Floats | None = None

    @classmethod
    def of(cls, grid: Grid, baseline: str, candidate: str) -> "Contrast":
        compared = grid.compared(baseline, candidate)[baseline]
        return cls(
            baseline=baseline,
            candidate=candidate,
            values=known(grid.differences(baseline, candidate)),
            pairs=int(grid.paired(baseline, candidate).sum()),
            bar=known(grid.unit_means(grid.of_arm(baseline), compared)),
        )


@attrs.frozen
class _Test:
    p: float
    adjusted: float
    above: bool

    @property
    def side(self) -> int:
        """1 or -1 for a mean that is shown to be above or below the one tested, otherwise 0."""
        return 0 if self.adjusted >= ALPHA else 1 if self.above else -1


@attrs.frozen(kw_only=True)
class Judge:
    """The score test, or under `anytime` the stopping rule's."""

    margin: float | None = None
    anytime: bool = False

    def rate(self, grid: Grid, checkpoint: str) -> Rate:
        outcomes, values = grid.of_arm(checkpoint), known(grid.rates(checkpoint))
        return Rate(
            id=checkpoint,
            rate=score.Sample.of(values, RATE).mean if len(values) else None,
            interval=self._rate_interval(values) if len(values) else None,
            successes=int((outcomes == 1).sum()),
            episodes=int((outcomes >= 0).sum()),
            errors=int((outcomes == ERROR).sum()),
            units=len(values),
        )

    def family(self, contrasts: Sequence[Contrast], *, intervals: bool = True) -> list[Difference]:
        """Verdicts that allow for the number of members, and intervals that agree with them.

        A member with no pairs still counts in the family.
        """
        # No interval agrees with Holm's steps at two lines, or at every look.
        stepwise = not (self.margin or self.anytime)

        def tested(mean: float) -> list[_Test]:
            tests = [self._test(each.values, mean) for each in contrasts]
            raw = [p for p, _ in tests]
            adjusted = score.holm(raw) if stepwise else [min(1.0, p * len(raw)) for p in raw]
            return [_Test(p, q, above) for (p, above), q in zip(tests, adjusted, strict=True)]

        at_zero = tested(0.0)
        at_margin = tested(-self.margin) if self.margin else at_zero
        rejected = sum(each.adjusted < ALPHA for each in at_zero) if stepwise else 0
        alpha = ALPHA / max(1, len(contrasts) - rejected)
        return [
            self._difference(each, zero, margin, alpha, intervals)
            for each, zero, margin in zip(contrasts, at_zero, at_margin, strict=True)
        ]

    def interval(self, values: Floats, bounds: Interval, alpha: float = ALPHA) -> Interval:
        if self.anytime:
            return sequence.interval(values, bounds, alpha)
        return score.interval(score.Sample.of(values, bounds), alpha)

    def _difference(
        self, contrast: Contrast, zero: _Test, margin: _Test, alpha: float, with_interval: bool
    ) -> Difference:
        values = contrast.values
        counted = Difference(
            baseline=contrast.baseline,
            candidate=contrast.candidate,
            units=len(values),
            pairs=contrast.pairs,
        )
        if not len(values):
            return counted
        interval = self.interval(values, DIFFERENCE, alpha) if with_interval else None
        sides = zero.side, margin.side
        # A sequence can reject every mean in turn, and then only its interval says what stands.
        if interval and self.anytime:
            sides = _side(interval, 0.0), _side(interval, -(self.margin or 0.0))
        verdict = self._verdict(*sides)
        blind = self._blindness(contrast, alpha) if verdict == "no_difference" else None
        return attrs.evolve(
            counted,
            difference=score.Sample.of(values, DIFFERENCE).mean,
            interval=interval,
            confidence=1 - alpha,
            p=zero.p,
            p_adjusted=zero.adjusted,
            p_margin=margin.adjusted if self.margin else None,
            verdict="inconclusive" if blind else verdict,
            reason=blind,
        )

    def _blindness(self, contrast: Contrast, alpha: float) -> Reason | None:
        """Why a candidate that failed every episode would not be worse, if it would not."""
        bar = np.ones(len(contrast.values)) if contrast.bar is None else contrast.bar
        if not bar.any():
            return "baseline_never_succeeds"
        return "too_few_scenarios" if self._test(-bar, 0.0)[0] >= alpha else None

    def _verdict(self, side_of_zero: int, side_of_margin: int) -> Verdict:
        if not side_of_margin:
            return "inconclusive" if self.margin else "no_difference"
        if side_of_margin < 0:
            return "worse"
        return "better" if side_of_zero > 0 else "non_inferior"

    def _test(self, values: Floats, mean: float) -> tuple[float, bool]:
        if not len(values):
            return 1.0, False
        if self.anytime:
            return sequence.test(values, mean, DIFFERENCE)
        sample = score.Sample.of(values, DIFFERENCE)
        return score.p_value(sample, mean), sample.mean > mean

    def _rate_interval(self, values: Floats) -> Interval:
        if self.anytime:
            return self.interval(values, RATE)
        return score.rate_interval(score.Sample.of(values, RATE))


def _side(interval: Interval, line: float) -> int:
    return (interval[0] > line) - (interval[1] < line)


def variance(values: Floats) -> float:
    """Of a sample, summed in an order that the order of the units cannot change."""
    return float(np.sort(values).var(ddof=1)) if len(values) > 1 else 0.0
