"""Methods that stand beside the gate. Their draws are seeded, so their answers repeat."""

import numpy as np
from scipy.special import ndtr

from refractal_stats.methods.score import ALPHA, Floats, Sample

_DRAWS = 4000
_FLIPS = 20_000
# With more distinct units than this, sums are drawn from their normal limit, at a fixed cost.
_MOST_DISTINCT = 500


def resampled_means(units: Floats) -> Floats:
    """Column means, a row for each bootstrap resample of whole units. NaN marks a missing value."""
    rng = np.random.default_rng(0)
    rows = np.hstack([np.nan_to_num(units), ~np.isnan(units)])
    # Sorting rows as bytes is many times faster than `unique(axis=0)`.
    packed = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, counts = np.unique(packed, return_index=True, return_counts=True)
    distinct, size = rows[first], len(rows)
    if len(counts) <= _MOST_DISTINCT:
        sums = rng.multinomial(size, counts / size, _DRAWS) @ distinct
    else:
        spread = size * np.cov(distinct.T, fweights=counts, ddof=0)
        sums = rng.multivariate_normal(counts @ distinct, spread, _DRAWS, check_valid="ignore")
    totals, present = np.hsplit(sums, 2)
    with np.errstate(invalid="ignore"):
        means: Floats = totals / present
    return means


def percentile_interval(draws: Floats) -> tuple[float, float]:
    """Its ends are draws themselves, so infinite draws are allowed."""
    return (
        float(np.quantile(draws, ALPHA / 2, method="lower")),
        float(np.quantile(draws, 1 - ALPHA / 2, method="higher")),
    )


def bootstrap_interval(values: Floats) -> tuple[float, float]:
    return percentile_interval(resampled_means(values[:, None]))


def sign_flip_p(sample: Sample) -> float:
    """How often random signs give the units' values a sum as far from zero as theirs."""
    moved = sample.values != 0
    sizes, counts = np.abs(sample.values[moved]), sample.counts[moved]
    observed = abs(sample.mean * sample.size)
    if len(sizes) > _MOST_DISTINCT:
        return float(2 * ndtr(-observed / np.sqrt(counts @ sizes**2)))
    heads = np.random.default_rng(0).binomial(counts, 0.5, (_FLIPS, len(counts)))
    as_far = np.abs((2 * heads - counts) @ sizes) >= observed - 1e-9
    return (int(as_far.sum()) + 1) / (_FLIPS + 1)


def mcnemar_p(wins: int, losses: int) -> float:
    """Exact and two-sided."""
    from statsmodels.stats.contingency_tables import mcnemar  # takes half a second

    return float(mcnemar([[0, wins], [losses, 0]], exact=True).pvalue)
