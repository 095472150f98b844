"""A test by betting, and its confidence sequence: valid however often the data are looked at.

Values come in an order that was fixed before any was known.
"""

import math

import numpy as np
from scipy.optimize import brentq

from refractal_stats.methods.score import Floats

_STAKES = np.array([0.05, 0.1, 0.2, 0.4, 0.6, 0.8])[:, None]
# A bet against a mean at the very bound risks nothing, and would pay without limit.
_INSET = 1e-12


def log_wealth(values: Floats, mean: float, bound: float) -> Floats:
    """After each value, the log of the e-value for "the mean is further from `bound` than this"."""
    logs = np.log1p(_STAKES * ((values - mean) / (mean - bound))).cumsum(axis=1)
    top = logs.max(axis=0)
    wealth: Floats = top + np.log(np.exp(logs - top).mean(axis=0))
    return wealth


def test(values: Floats, mean: float, bounds: tuple[float, float]) -> tuple[float, bool]:
    """The two-sided p-value against `mean`, and whether the evidence lies above it."""
    above, below = (float(log_wealth(values, mean, bound).max()) for bound in bounds)
    return min(1.0, 2 * math.exp(-max(above, below))), above > below


def interval(values: Floats, bounds: tuple[float, float], alpha: float) -> tuple[float, float]:
    """Every mean that was not rejected after any value."""
    low, high = _ends(values, bounds, alpha, slice(None))
    # Once in 1/alpha runs at most, no mean survives every look. The last look is valid alone.
    return (low, high) if low < high else _ends(values, bounds, alpha, slice(-1, None))


def _ends(
    values: Floats, bounds: tuple[float, float], alpha: float, looks: slice
) -> tuple[float, float]:
    def excess(mean: float, bound: float) -> float:
        return float(log_wealth(values, mean, bound)[looks].max()) - math.log(2 / alpha)

    def end(bound: float, other: float) -> float:
        near = bound + math.copysign(_INSET, other - bound)
        if excess(near, bound) <= 0:
            return bound
        return float(brentq(excess, near, other, args=(bound,), xtol=1e-10))

    return end(*bounds), end(*bounds[::-1])
