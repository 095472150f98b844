"""Rates and differences from any subset of the episodes and pairs."""

from collections.abc import Sequence

import attrs
import polars as pl

from refractal_stats import score
from refractal_stats.estimates import Difference, Rate
from refractal_stats.pairing import unit_means


def rate(checkpoint: str, episodes: pl.DataFrame) -> Rate:
    """`episodes` are those of `checkpoint`."""
    sample = score.Sample.of(unit_means(episodes, "success"), score.RATE)
    return Rate(
        id=checkpoint,
        rate=sample.mean if sample.size else None,
        interval=score.interval(sample) if sample.size else None,
        episodes=episodes["success"].count(),
        errors=episodes["success"].null_count(),
        units=sample.size,
    )


def difference(baseline: str, candidate: str, pairs: pl.DataFrame) -> Difference:
    """The estimate alone. It has no verdict until `judge` has seen its whole family."""
    sample = score.Sample.of(unit_means(pairs, "value"), score.DIFFERENCE)
    return Difference(
        baseline=baseline,
        candidate=candidate,
        units=sample.size,
        pairs=pairs.height,
        difference=sample.mean if sample.size else None,
        interval=score.interval(sample) if sample.size else None,
        p=score.p_value(sample) if sample.size else None,
        p_adjusted=None,
        verdict="unanswerable",
    )


def judge(family: Sequence[Difference]) -> tuple[Difference, ...]:
    """Give verdicts after Holm's correction. A member with no pairs still counts in the family."""
    adjusted = score.holm([1.0 if each.p is None else each.p for each in family])
    return tuple(_judged(each, p) for each, p in zip(family, adjusted, strict=True))


def _judged(each: Difference, p_adjusted: float) -> Difference:
    if each.difference is None:
        return each
    if p_adjusted >= score.ALPHA:
        return attrs.evolve(each, p_adjusted=p_adjusted, verdict="no_difference")
    if each.difference > 0:
        return attrs.evolve(each, p_adjusted=p_adjusted, verdict="better")
    return attrs.evolve(each, p_adjusted=p_adjusted, verdict="worse")
