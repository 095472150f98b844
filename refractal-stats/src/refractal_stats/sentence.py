"""The verdict as one sentence, which carries its own caveats as it may be quoted alone."""

from typing import TYPE_CHECKING

from refractal_stats import places
from refractal_stats.estimates import Difference, Overall
from refractal_stats.wording import count, listing, points, span

if TYPE_CHECKING:
    from refractal_stats.comparison import Comparison


def of(comparison: "Comparison") -> str:
    several, stopped = len(comparison.comparisons) > 1, comparison.stopping
    parts = [
        clause(each, comparison.margin, several=several, anytime=stopped is not None)
        + _exceptions(comparison, each)
        for each in comparison.comparisons
    ]
    if stopped and stopped.decided and stopped.units < stopped.planned_units:
        parts.append("stopping early tends to exaggerate the gap, but not the interval")
    if left_out := _left_out(comparison):
        fragile = any(each.fragile for each in comparison.comparisons)
        parts.append(f"this leaves out {left_out}{', which could change the verdict' * fragile}")
    if refused := places.refused(comparison):
        parts.append(
            f"no episode met the perturbation {listing(refused, 2)}, so that has no answer"
        )
    text = "; ".join(parts)
    if not comparison.complete:
        text = f"The run is incomplete, so there is no verdict yet; so far {text}"
    return f"{text}."


def clause(each: Difference, margin: float | None, *, several: bool, anytime: bool) -> str:
    """What one difference says."""
    if each.difference is None or each.interval is None:
        return f"{each.candidate} cannot be compared with {each.baseline}: no pair has an outcome"
    low, high = each.interval
    over = f"over {count(each.units, 'scenario')}"
    bounds = f"95% {'confidence sequence' if anytime else 'interval'} {span(each.interval)}"
    size = points(abs(each.difference), sign="")
    allowed = f"the margin of {100 * (margin or 0):g} points"
    if each.verdict in ("better", "worse"):
        beyond = f", beyond {allowed}" if margin and each.verdict == "worse" else ""
        return (
            f"{each.candidate} is {each.verdict} than {each.baseline} by {size} points"
            f" {over} ({bounds}){beyond}"
        )
    if each.verdict == "non_inferior":
        return (
            f"{each.candidate} trails {each.baseline} by less than {allowed}, if at all,"
            f" {over} ({bounds})"
        )
    corrected = several and not anytime and not low < -(margin or 0) < high
    caveat = " after correcting for several candidates" * corrected
    bounds = f"{'uncorrected ' * corrected}{bounds}"
    if each.verdict == "inconclusive":
        return (
            f"{each.candidate} is not shown to be either within or beyond {allowed} below"
            f" {each.baseline} {over}{caveat} ({bounds})"
        )
    unclear = f"{each.candidate} could not be told apart from {each.baseline} {over}"
    if not low <= 0 <= high:
        return f"{unclear}{caveat} ({bounds})"
    return (
        f"{unclear}, and may be anywhere from {points(abs(low), sign='')} points worse"
        f" to {points(abs(high), sign='')} points better"
    )


def _exceptions(comparison: "Comparison", each: Overall) -> str:
    if each.verdict == "worse":
        return ""
    decides = ", which fails the gate" * (comparison.gate == "any")
    if worse := places.judged(comparison, each.candidate, "worse"):
        return f", but it is worse {listing(worse, 2)}{decides}"
    if each.gated != each.verdict:
        unsettled = places.judged(comparison, each.candidate, each.gated)
        return f", but the gate has no answer {listing(unsettled, 2)}"
    return ""


def _left_out(comparison: "Comparison") -> str:
    parts = []
    if errors := sum(checkpoint.errors for checkpoint in comparison.checkpoints):
        parts.append(f"{count(errors, 'episode')} that ended in an error")
    if comparison.complete and comparison.episodes_missing:
        parts.append(f"{count(comparison.episodes_missing, 'episode')} missing from the import")
    return " and ".join(parts)
