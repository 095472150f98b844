"""Where a success rate first falls to half of its unperturbed value."""

import numpy as np

from refractal_stats.methods.resampling import percentile_interval, resampled_means
from refractal_stats.methods.score import Floats


def crossings(distances: Floats, curves: Floats) -> Floats:
    """For each row of rates, the interpolated distance of its first crossing, or else infinity.

    `distances` ascend from 0, which is the unperturbed level.
    """
    excess = curves - curves[:, :1] / 2
    broken = excess <= 1e-12
    rows, after = np.arange(len(curves)), broken.argmax(axis=1)
    before = np.maximum(after - 1, 0)
    drop = excess[rows, before] - excess[rows, after]
    share = np.divide(excess[rows, before], drop, out=np.ones(len(curves)), where=drop > 0)
    found = distances[before] + share * (distances[after] - distances[before])
    return np.where(broken.any(axis=1), found, np.inf)


def estimate(distances: Floats, units: Floats) -> tuple[float, tuple[float, float]]:
    """The crossing and its interval. `units` has a row of rates for each, with NaN for none."""
    (found,) = crossings(distances, np.nanmean(units, axis=0, keepdims=True))
    low, high = percentile_interval(crossings(distances, resampled_means(units)))
    if np.isfinite(low) and np.isclose(low, high, rtol=1e-9, atol=0):
        # Units that all agree resample to one point, but only place it between two levels.
        after = level_after(distances, low)
        low, high = float(distances[after - 1]), float(distances[after])
    return float(found), (low, high)


def level_after(distances: Floats, crossing: float) -> int:
    """The first perturbed level at or beyond a crossing."""
    return max(1, int(np.searchsorted(distances, crossing - 1e-9 * distances[-1])))
