"""Numbers and verdicts in words."""

from collections.abc import Sequence

from refractal_stats.estimates import Difference


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def points(fraction: float, sign: str = "+") -> str:
    """A difference in percentage points. One that is not zero is never shown as zero."""
    value = 100 * fraction
    if abs(value) < 1e-9:
        return "0.0"
    return f"{value:{sign}.1f}" if abs(value) >= 0.05 else f"{value:{sign}.1g}"


def percent(fraction: float) -> str:
    """A rate in percent. Only none and all are shown as 0.0 and 100.0."""
    if 0 < fraction < 0.0005:
        return "<0.1"
    return ">99.9" if 0.9995 <= fraction < 1 else f"{100 * fraction:.1f}"


def sentence(differences: Sequence[Difference], errors: int, *, partial: bool) -> str:
    """One sentence on all the candidates, which carries its own caveats as it may be quoted."""
    text = "; ".join(_clause(each, corrected=len(differences) > 1) for each in differences)
    if errors:
        text += f"; this leaves out {count(errors, 'episode')} that ended in an error"
    if partial:
        text = f"The run is incomplete, so there is no verdict yet; so far {text}"
    return f"{text}."


def _clause(each: Difference, *, corrected: bool) -> str:
    if each.difference is None or each.interval is None:
        return f"{each.candidate} cannot be compared with {each.baseline}: no pair has an outcome"
    low, high = each.interval
    scenarios = count(each.units, "scenario")
    span = f"95% interval {points(low)} to {points(high)}"
    if each.verdict != "no_difference":
        size = points(abs(each.difference), sign="")
        return (
            f"{each.candidate} is {each.verdict} than {each.baseline} by {size} points"
            f" over {scenarios} ({span})"
        )
    unclear = f"{each.candidate} could not be told apart from {each.baseline} over {scenarios}"
    if corrected and not low < 0 < high:
        return f"{unclear} after correcting for several candidates (uncorrected {span})"
    return (
        f"{unclear}, and may be anywhere from {points(abs(low), sign='')} points worse"
        f" to {points(abs(high), sign='')} points better"
    )
