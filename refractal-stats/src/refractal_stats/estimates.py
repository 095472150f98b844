"""The numbers in a comparison. Rates are fractions, and what has no data is None, never zero."""

from typing import Literal

import attrs

Verdict = Literal["better", "worse", "no_difference", "unanswerable"]


@attrs.frozen(kw_only=True)
class Rate:
    """One checkpoint's success rate, each unit weighted equally.

    `episodes` counts successes and failures; `errors` are apart from them.
    """

    id: str
    rate: float | None
    interval: tuple[float, float] | None
    episodes: int
    errors: int
    units: int


@attrs.frozen(kw_only=True)
class Difference:
    """Candidate minus baseline, over the `pairs` in which both have an outcome."""

    baseline: str
    candidate: str
    units: int
    pairs: int
    difference: float | None
    interval: tuple[float, float] | None
    p: float | None
    p_adjusted: float | None
    verdict: Verdict


@attrs.frozen(kw_only=True)
class TaskComparison:
    """The same estimates from one task's episodes alone."""

    id: str
    checkpoints: tuple[Rate, ...]
    comparisons: tuple[Difference, ...]
