"""Rates, differences and verdicts from any selection of slots."""

from collections.abc import Sequence

import attrs
import numpy as np

from refractal import RefractalError
from refractal_stats.episodes.grid import ERROR, Grid, known
from refractal_stats.estimates import Difference, Interval, Rate, Verdict
from refractal_stats.methods import score, sequence
from refractal_stats.methods.score import ALPHA, DIFFERENCE, RATE, Floats


def check_margin(margin: float | None) -> None:
    if margin is not None and not 0 < margin < 1:
        raise RefractalError(
            f"the margin is a fraction between 0 and 1, not {margin:g}; 5 points is 0.05"
        )


@attrs.frozen(kw_only=True)
class Contrast:
    """The values of the units in which a candidate and the baseline have pairs, in order."""

    baseline: str
    candidate: str
    values: Floats
    pairs: int

    @classmethod
    def of(cls, grid: Grid, baseline: str, candidate: str) -> "Contrast":
        return cls(
            baseline=baseline,
            candidate=candidate,
            values=known(grid.differences(baseline, candidate)),
            pairs=int(grid.paired(baseline, candidate).sum()),
        )


@attrs.frozen(kw_only=True)
class Judge:
    """The score test, or under `anytime` the stopping rule's, which allows for `candidates`."""

    margin: float | None = None
    anytime: bool = False
    candidates: int = 1

    def rate(self, grid: Grid, checkpoint: str) -> Rate:
        outcomes, values = grid.of_arm(checkpoint), known(grid.rates(checkpoint))
        return Rate(
            id=checkpoint,
            rate=score.Sample.of(values, RATE).mean if len(values) else None,
            interval=self._interval(values, RATE) if len(values) else None,
            successes=int((outcomes == 1).sum()),
            episodes=int((outcomes >= 0).sum()),
            errors=int((outcomes == ERROR).sum()),
            units=len(values),
        )

    def overall(self, contrasts: Sequence[Contrast]) -> list[Difference]:
        """The family that decides. Its verdicts must be the ones on which a run stopped."""
        return self.family(contrasts, bonferroni=self.anytime)

    def family(
        self, contrasts: Sequence[Contrast], *, bonferroni: bool = False, intervals: bool = True
    ) -> list[Difference]:
        """Verdicts after Holm's correction. A member with no pairs still counts in the family."""

        def tested(mean: float) -> list[tuple[float, float, bool]]:
            tests = [self._test(each.values, mean) for each in contrasts]
            raw = [p for p, _ in tests]
            adjusted = [min(1.0, p * len(raw)) for p in raw] if bonferroni else score.holm(raw)
            return [(p, q, above) for (p, above), q in zip(tests, adjusted, strict=True)]

        at_zero = tested(0.0)
        at_margin = tested(-self.margin) if self.margin else at_zero
        return [
            self._difference(each, zero, margin, intervals)
            for each, zero, margin in zip(contrasts, at_zero, at_margin, strict=True)
        ]

    def _difference(
        self,
        contrast: Contrast,
        at_zero: tuple[float, float, bool],
        at_margin: tuple[float, float, bool],
        with_interval: bool,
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
        (p, p_adjusted, ahead), (_, p_margin, within) = at_zero, at_margin
        verdict: Verdict
        if p_margin >= ALPHA:
            verdict = "inconclusive" if self.margin else "no_difference"
        elif not within:
            verdict = "worse"
        else:
            verdict = "better" if ahead and p_adjusted < ALPHA else "non_inferior"
        return attrs.evolve(
            counted,
            difference=score.Sample.of(values, DIFFERENCE).mean,
            interval=self._interval(values, DIFFERENCE) if with_interval else None,
            p=p,
            p_adjusted=p_adjusted,
            p_margin=p_margin if self.margin else None,
            verdict=verdict,
        )

    def _test(self, values: Floats, mean: float) -> tuple[float, bool]:
        if not len(values):
            return 1.0, False
        if self.anytime:
            return sequence.test(values, mean, DIFFERENCE)
        sample = score.Sample.of(values, DIFFERENCE)
        return score.p_value(sample, mean), sample.mean > mean

    def _interval(self, values: Floats, bounds: Interval) -> Interval:
        if self.anytime:
            return sequence.interval(values, bounds, ALPHA / self.candidates)
        return score.interval(score.Sample.of(values, bounds))


def variance(values: Floats) -> float:
    """Of a sample, summed in an order that the order of the units cannot change."""
    return float(np.sort(values).var(ddof=1)) if len(values) > 1 else 0.0
