"""A comparison's numbers and verdict, from which its sentence and its views are made."""

from typing import Literal

import attrs

from refractal_stats import estimates
from refractal_stats.estimates import Verdict


@attrs.frozen(kw_only=True)
class Findings:
    """Each checkpoint against the baseline. Attributes have the names of the JSON's keys."""

    plan_id: str
    margin: float | None
    gate: estimates.Gate
    dichotomy: estimates.Dichotomy
    needs_baseline: bool
    needs_starts: bool
    complete: bool
    episodes_planned: int
    episodes_missing: int
    stopping: estimates.Stopped | None
    checkpoints: tuple[estimates.Rate, ...]
    comparisons: tuple[estimates.Overall, ...]
    letters: dict[str, str] | None
    tasks: tuple[estimates.Task, ...]
    scenes: tuple[estimates.Scene, ...]
    sweeps: tuple[estimates.Sweep, ...]
    perturbed_sets: tuple[estimates.Level, ...]
    patterns: tuple[estimates.Pattern, ...]
    phases: tuple[estimates.Share, ...]
    failure_reasons: tuple[estimates.Share, ...]
    exploratory_regions: tuple[estimates.Region, ...]
    repeats: tuple[estimates.Repeat, ...]
    draws: tuple[estimates.Draws, ...]
    origins: tuple[estimates.Origin, ...]
    warnings: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict | Literal["incomplete"]:
        """The gravest verdict of any candidate."""
        # Episodes that finish first are no random sample, so not even a regression is final.
        if not self.complete:
            return "incomplete"
        verdicts = [each.gated for each in self.comparisons]
        swept = (level for sweep in self.sweeps for level in sweep.levels)
        if any(level.refused for level in (*swept, *self.perturbed_sets)):
            verdicts.append("unanswerable")
        return estimates.gravest(*verdicts)

    @property
    def exit_code(self) -> int:
        """0 for no regression found, 1 for a regression, 2 for no answer, 3 for incomplete."""
        return estimates.exit_code(self.verdict)
