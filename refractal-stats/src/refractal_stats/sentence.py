"""The verdict as one sentence, which carries its own caveats as it may be quoted alone."""

from refractal_stats import places
from refractal_stats.estimates import Difference, Overall, exit_code
from refractal_stats.findings import Findings
from refractal_stats.wording import confidence, count, listing, points, span

NO_BASELINE = (
    "The results do not say which checkpoint is the baseline, and the verdict depends on that;"
    " name it with --baseline"
)
UNSAID_STARTS = (
    "The sheet does not say whether a scenario's name is the same start on every task, and the"
    " verdict depends on that; import it again with --own-starts or --shared-starts"
)
_WHY = {
    "too_few_scenarios": "too few scenarios",
    "unknown_outcomes": "outcomes that are unknown",
    "no_effect": "it had no effect",
}


def of(comparison: Findings) -> str:
    stopped, perturbed = comparison.stopping, comparison.sweeps or comparison.perturbed_sets
    parts = [
        on_set(each.scenario_set)
        + clause(
            each,
            comparison.margin,
            anytime=stopped is not None,
            noun="unperturbed scenario" if perturbed and not each.scenario_set else "scenario",
        )
        + _exceptions(comparison, each)
        for each in comparison.comparisons
    ]
    if repeats := repeated(comparison):
        parts.append(f"scenarios that repeat one another count once ({repeats})")
    if draws := drawn(comparison):
        parts.append(f"seeds that drew the same start each count ({draws})")
    early = stopped and stopped.decided and stopped.units < stopped.planned_units
    if early and not any(each.reason for each in comparison.comparisons):
        parts.append("stopping early tends to exaggerate the gap, but not the interval")
    if left_out := _left_out(comparison):
        fragile = any(each.fragile for each in comparison.comparisons)
        parts.append(f"this leaves out {left_out}{', which could change the verdict' * fragile}")
    elif any(each.reason == "unknown_outcomes" for each in comparison.comparisons):
        parts.append("unknown are the baseline's episodes that diverged or had no valid action")
    if refused := places.refused(comparison):
        parts.append(
            f"no episode met the perturbation {listing(refused, 2)}, so that has no answer"
        )
    parts += [
        f"{listing(names, 2)} had no effect on {listing(checkpoints)}, which shows no robustness"
        for checkpoints, names in places.without_effect(comparison).items()
    ]
    text = "; ".join(parts)
    if not comparison.complete:
        text = f"The run is incomplete, so there is no verdict yet; so far {text}"
    if comparison.needs_starts:
        text = f"{UNSAID_STARTS}. If the starts are shared, {text}"
    if comparison.needs_baseline:
        first = comparison.comparisons[0].baseline
        joint = (
            f"The rest takes it to be {first}." if comparison.needs_starts else f"If it is {first},"
        )
        text = f"{NO_BASELINE}. {joint} {text}"
    return f"{text}."


def on_set(scenario_set: str | None) -> str:
    return f"on {scenario_set}, " * bool(scenario_set)


def repeated(comparison: Findings) -> str:
    """Each task's repeats, from wherever it has most."""
    most = {e.task: e for e in sorted(comparison.repeats, key=lambda each: each.scenarios)}
    return listing([f"{e.scenarios:,} as {e.units:,} on {e.task}" for _, e in sorted(most.items())])


def drawn(comparison: Findings) -> str:
    return listing(
        [f"{e.scenarios:,} drew {count(e.starts, 'start')} on {e.task}" for e in comparison.draws]
    )


def clause(each: Difference, margin: float | None, *, anytime: bool, noun: str = "scenario") -> str:
    """What one difference says."""
    if each.reason == "no_effect":
        return f"the perturbation had no effect on {each.candidate}, which shows no robustness"
    if each.difference is None or each.interval is None:
        return f"{each.candidate} cannot be compared with {each.baseline}: no pair has an outcome"
    low, high = each.interval
    over = f"over {count(each.units, noun)}"
    kind = "confidence sequence" if anytime else "interval"
    bounds = f"{confidence(each.confidence)} {kind} {span(each.interval)}"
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
    if each.reason == "too_few_scenarios":
        return (
            f"{each.candidate} cannot be judged against {each.baseline} {over} ({bounds}), as even"
            " failing every episode would not show it to be worse; add scenarios that"
            f" {each.baseline} can solve, since seeds do not help"
        )
    if each.reason == "baseline_never_succeeds":
        return (
            f"{each.candidate} cannot be judged against {each.baseline} {over} ({bounds}), as"
            f" {each.baseline} never succeeded and so no regression could show; check the task and"
            f" the policy's setup, or add scenarios that {each.baseline} can solve"
        )
    if each.reason == "unknown_outcomes":
        return (
            f"{each.candidate} does not pass against {each.baseline} if the unknown outcomes count"
            f" against it, though the known ones give {points(each.difference)} points {over}"
            f" ({bounds})"
        )
    if each.reason == "stopped_early":
        return (
            f"{each.candidate} cannot be judged against {each.baseline}, as the run was stopped"
            f" before it was decided, {over} ({bounds}); run it again into another folder"
        )
    if each.verdict == "inconclusive":
        return (
            f"{each.candidate} is not shown to be either within or beyond {allowed} below"
            f" {each.baseline} {over} ({bounds})"
        )
    return (
        f"{each.candidate} could not be told apart from {each.baseline} {over}, and may be anywhere"
        f" from {points(abs(low), sign='')} points worse to {points(abs(high), sign='')} points"
        " better"
    )


def _exceptions(comparison: Findings, each: Overall) -> str:
    if each.verdict == "worse":
        return ""
    deciding = comparison.gate == "any"
    if worse := places.judged(comparison, each, "worse"):
        return f", but it is worse {listing(worse, 2)}{', which fails the gate' * deciding}"
    unsettled = [
        place + (f" ({_WHY[part.reason]})" if part.reason else "")
        for place, part in places.differences(comparison, each)
        if exit_code(part.verdict)
    ]
    if deciding and unsettled and not exit_code(each.verdict):
        return f", but the gate has no answer {listing(unsettled, 2)}"
    return ""


def _left_out(comparison: Findings) -> str:
    parts = []
    if errors := sum(each.errors for each in comparison.origins):
        parts.append(f"{count(errors, 'episode')} that ended in an error")
    if comparison.complete and comparison.episodes_missing:
        parts.append(f"{count(comparison.episodes_missing, 'episode')} missing from the import")
    return " and ".join(parts)
