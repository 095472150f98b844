"""The rule behind `run --until-decided`."""

from collections.abc import Sequence
from typing import Any

from refractal import Results
from refractal_stats import sentence
from refractal_stats.comparing.estimation import Contrast, Judge, check_margin
from refractal_stats.episodes.loading import load_grid, opened
from refractal_stats.episodes.refusals import choose_baseline

_DECIDED = ("better", "worse", "non_inferior")


class AnytimeRule:
    """Stops once every candidate has a verdict against the first checkpoint."""

    def __init__(self, margin: float | None = None) -> None:
        check_margin(margin)
        self._margin = margin

    def decide(self, results: Results, units: Sequence[str]) -> dict[str, Any] | None:
        """The decision on `units`, taken in their order, or None to go on."""
        with opened(results):
            baseline = choose_baseline(results, None)
            grid = load_grid(results, baseline, units)
        contrasts = [Contrast.of(grid, baseline, name) for name in grid.checkpoints[1:]]
        judge = Judge(margin=self._margin, anytime=True, candidates=len(contrasts))
        judged = judge.overall(contrasts)
        if any(each.verdict not in _DECIDED for each in judged):
            return None
        clauses = [sentence.clause(e, self._margin, several=False, anytime=True) for e in judged]
        return {
            "summary": f"{'; '.join(clauses)}.",
            "verdicts": {each.candidate: each.verdict for each in judged},
        }
