"""The tasks and perturbation levels of a comparison, each with a phrase that names it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from refractal_stats.estimates import Difference, Level
from refractal_stats.wording import listing

if TYPE_CHECKING:
    from refractal_stats.comparison import Comparison


def levels(comparison: "Comparison") -> Iterator[tuple[str, Level]]:
    for sweep in comparison.sweeps:
        unperturbed, *perturbed = sweep.levels
        yield f"on {sweep.id} unperturbed", unperturbed
        others = f" (with {listing(sweep.others)})" * bool(sweep.others)
        for level in perturbed:
            yield f"on {sweep.id} at {sweep.argument} {level.id}{others}", level
    for level in comparison.perturbed_sets:
        yield f"on {level.id}", level


def differences(comparison: "Comparison", candidate: str) -> Iterator[tuple[str, Difference]]:
    """A candidate's members of the second Holm family. A lone task is the overall difference."""
    tasks = comparison.tasks if len(comparison.tasks) > 1 else ()
    named = [(f"on {task.id}", task.comparisons) for task in tasks]
    named += [
        (place, level.comparisons) for place, level in levels(comparison) if not level.refused
    ]
    for place, comparisons in named:
        yield from ((place, each) for each in comparisons if each.candidate == candidate)


def judged(comparison: "Comparison", candidate: str, verdict: str) -> list[str]:
    return [place for place, each in differences(comparison, candidate) if each.verdict == verdict]


def refused(comparison: "Comparison") -> list[str]:
    return [place for place, level in levels(comparison) if level.refused]
