"""The main tables of a comparison, as plain text that each view escapes and lays out."""

from collections.abc import Iterator, Sequence

import attrs

from refractal_stats import places
from refractal_stats.estimates import Breaking, Difference, Level, Overall, Rate, Sweep
from refractal_stats.findings import Findings
from refractal_stats.wording import (
    confidence,
    count,
    effect_on,
    exact,
    listing,
    p_value,
    percent,
    points,
    rounded,
    span,
)

ABSENT = "-"
RESULT = "Result"
_LABELS = {
    "no_difference": "unclear",
    "inconclusive": "unclear",
    "non_inferior": "pass",
    "unanswerable": "no pairs",
    "too_few_scenarios": "too few",
    "baseline_never_succeeds": "too hard",
    "unknown_outcomes": "unknowns",
    "stopped_early": "too few",
    "no_effect": "no effect",
}
_LONGEST_HEADER = 10
_UNSEEN = 0.0005


@attrs.frozen
class Table:
    """The first `names` columns hold names, and the others numbers."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    names: int = 1

    def cut(self, most: int | None) -> "Table":
        if most is None or len(self.rows) <= most:
            return self
        note = f"The first {most} of {count(len(self.rows), 'row')}; --json has all."
        return attrs.evolve(self, rows=self.rows[:most], notes=[*self.notes, note])


def main(comparison: Findings, most: int | None) -> Iterator[Table]:
    """Those that every reader sees, each with at most `most` tasks or scenes."""
    yield rates(comparison)
    yield overall(comparison)
    yield from tasks(comparison, most)
    if len(comparison.scenes) > 1:
        yield from (table.cut(most) for table in scenes(comparison))
    for sweep in comparison.sweeps:
        yield from sweep_tables(comparison, sweep)
    yield from perturbed_sets(comparison)


def rates(comparison: Findings) -> Table:
    headers = ["Checkpoint", "Success", "95% interval", "Episodes", "Errors"]
    rows = [
        [each.id, _rate(each), _rate_span(each), f"{each.episodes:,}", f"{each.errors:,}"]
        for each in comparison.checkpoints
    ]
    notes = [*_scope(comparison), *_weighting(comparison.checkpoints)]
    if len(rows) < 3 or not (letters := comparison.letters):
        return Table("", headers, rows, notes)
    rows = [[*row, letters.get(row[0], ABSENT)] for row in rows]
    note = "Checkpoints that share a letter could not be told apart."
    return Table("", [*headers, "Group"], rows, [*notes, note])


def _scope(comparison: Findings) -> list[str]:
    """A note on which episodes the first tables are of, where that is not all of them."""
    if comparison.comparisons[0].scenario_set:
        return ["No episodes are unperturbed, so each perturbed set is judged by itself."]
    if comparison.sweeps or comparison.perturbed_sets:
        return ["These are the unperturbed episodes; the perturbed ones have their own tables."]
    return []


def _weighting(rates: Sequence[Rate]) -> list[str]:
    """A note for rates that are not the plain share of episodes."""
    if all(_rate(each) == _pooled(each) for each in rates):
        return []
    pooled = listing([f"{each.id} {_pooled(each)}" for each in rates], 6)
    return [
        "Success weights scenarios equally, however many tasks or trials each has."
        f" Pooled over episodes: {pooled}."
    ]


def overall(comparison: Findings) -> Table:
    notes = []
    if stopped := comparison.stopping:
        notes.append(
            f"Run until decided: {stopped.units:,} of {count(stopped.planned_units, 'scenario')}."
            " Intervals are confidence sequences."
        )
    for each in comparison.comparisons:
        if each.verdict in ("no_difference", "inconclusive") and each.cross_checks:
            if each.reason == "unknown_outcomes":
                continue
            gap = (
                f"under {points(each.detectable, sign='')} points"
                if each.detectable
                else "of any size"
            )
            notes.append(
                f"For {contender(each)}, a true gap {gap} could well have gone undetected."
            )
    shown = comparison.comparisons
    headers = [f"Against {shown[0].baseline}", "Scenarios", *_tested(comparison, shown)]
    rows = [[contender(each), f"{each.units:,}", *_difference(each)] for each in shown]
    return Table("", headers, rows, notes)


def contender(each: Overall) -> str:
    return each.candidate + f" on {each.scenario_set}" * bool(each.scenario_set)


def tasks(comparison: Findings, most: int | None) -> Iterator[Table]:
    for each in comparison.comparisons:
        if not (shown := places.tasks(comparison, each)):
            continue
        title = f"{contender(each)} against {each.baseline} by task{_role(comparison)}"
        if most is not None and len(shown) > most:
            title += f": the {most} clearest of {count(len(shown), 'task')}; --json has all"
            shown = sorted(shown, key=lambda found: clearest(found[1]))[:most]
        rows = [
            [task.id, *map(_rate, _arms(task.checkpoints, each)), *_difference(own)]
            for task, own in shown
        ]
        headers = ["Task", *_arm_headers(each), *_tested(comparison, [own for _, own in shown])]
        yield Table(title, headers, rows, _outside_tasks(comparison, each))


def _outside_tasks(comparison: Findings, each: Difference) -> list[str]:
    """A note for an overall rate that is below, or above, that of every task."""
    by_task = [_arms(task.checkpoints, each) for task in comparison.tasks]
    for whole, *parts in zip(_arms(comparison.checkpoints, each), *by_task, strict=True):
        gaps = [part.rate - (whole.rate or 0) for part in parts if part.rate is not None]
        if whole.rate is not None and gaps and (min(gaps) > _UNSEEN or max(gaps) < -_UNSEEN):
            return ["An overall rate is a mean of scenarios, not of these rates."]
    return []


def clearest(each: Difference) -> tuple[bool, float]:
    """A sort key: regressions first, then by p-value."""
    return each.verdict != "worse", 2 if each.p is None else each.p


def scenes(comparison: Findings) -> Iterator[Table]:
    rows = [
        [scene.id, each.id, _rate(each), _rate_span(each), f"{each.episodes:,}", _pooled(each)]
        for scene in comparison.scenes
        for each in scene.checkpoints
    ]
    if rows:
        headers = ["Scene", "Checkpoint", "Success", "95% interval", "Episodes", "Pooled"]
        notes = ["Success weights scenarios equally; Pooled is successes over episodes."]
        if all(row[2] == row[-1] for row in rows):
            headers, rows, notes = headers[:-1], [row[:-1] for row in rows], []
        yield Table("Unperturbed", headers, rows, notes, names=2)


def sweep_title(sweep: Sweep) -> str:
    others = f", with {listing(sweep.others, 6)}" * bool(sweep.others)
    return f"{sweep.id}: {effect_on(sweep.effect, sweep.target)}{others}"


def sweep_notes(sweep: Sweep) -> list[str]:
    note = (
        f"The unperturbed episodes lack {listing(sweep.others, 6)} too, so a fall from them need"
        f" not be due to {sweep.argument}. For a breaking level, sweep it in a set of its own."
    )
    idle = f"The {sweep.argument} had no effect on {listing(sweep.no_effect, 6)}, at any level."
    return [note] * bool(sweep.others) + [idle] * bool(sweep.no_effect)


def sweep_tables(comparison: Findings, sweep: Sweep) -> Iterator[Table]:
    for table in _levels(comparison, sweep_title(sweep), sweep.argument, sweep.levels):
        yield attrs.evolve(table, notes=[*table.notes, *sweep_notes(sweep)])
    if sweep.breaking:
        headers = ["Checkpoint", f"Breaks at {sweep.argument}", "95% interval", "Between levels"]
        rows = [[each.id, *_breaking(each, sweep)] for each in sweep.breaking]
        yield Table("", headers, rows, ["Breaking is falling to half its own unperturbed rate."])


def perturbed_sets(comparison: Findings) -> Iterator[Table]:
    sets = comparison.perturbed_sets
    lone = [e.id for e in sets if not (e.refused or any(rate.twins for rate in e.checkpoints))]
    note = (
        f"No episode of {listing(lone, 6)} has an unperturbed twin, so nothing shows whether the"
        " perturbation had an effect."
    )
    for table in _levels(comparison, "Perturbed sets", "Set", sets) if sets else ():
        yield attrs.evolve(table, notes=[*table.notes, *[note] * bool(lone)])


def _levels(
    comparison: Findings, title: str, name: str, levels: Sequence[Level]
) -> Iterator[Table]:
    # With no unperturbed episodes, the sets are what decides.
    role = "" if comparison.comparisons[0].scenario_set else _role(comparison)
    for _, candidate in places.arms(comparison):
        shown, rows = [places.of(level.comparisons, candidate) for level in levels], []
        for level, each in zip(levels, shown, strict=True):
            by_id = {rate.id: rate for rate in level.checkpoints}
            arms = by_id[each.baseline], by_id[each.candidate]
            gap, interval, _, result = _difference(each)
            never_met = ", ".join(f"{rate.never_met:,}" for rate in arms)
            result = "refused" if level.refused else result
            cells = [_LABELS["no_effect"] if rate.no_effect else _rate(rate) for rate in arms]
            rows.append([level.id, *cells, never_met, gap, interval, result])
        first = shown[0]
        headers = [
            name,
            *_arm_headers(first),
            "Never met",
            "Points",
            interval_header(shown),
            RESULT,
        ]
        named = len(comparison.checkpoints) > 2 or headers[1] != first.baseline
        versus = f", {candidate} against {first.baseline}" * named
        yield Table(f"{title}{versus}{role}", headers, rows, _level_notes(levels))


def _level_notes(levels: Sequence[Level]) -> list[str]:
    notes = []
    if any(map(places.unaffected, levels)):
        notes.append("Where it had no effect, every episode ended as its unperturbed twin did.")
    if any(level.refused for level in levels):
        notes.append("Refused means that no episode met the perturbation.")
    return notes


def _breaking(each: Breaking, sweep: Sweep) -> list[str]:
    if each.interval is None:
        return ["had no effect" if each.status == "no_effect" else "undefined", ABSENT, ABSENT]
    beyond = f"{'<' if each.side == 'below' else '>'}{exact(each.tested)}"
    found = each.level, *each.interval
    near = [x for x in (*found, *(level.level for level in sweep.levels)) if x is not None]
    level, low, high = (beyond if x is None else rounded(x, *near) for x in found)
    between = " and ".join(map(exact, each.between)) if each.between else ABSENT
    return [level, beyond if low == high == beyond else f"{low} to {high}", between]


def _role(comparison: Findings) -> str:
    return " (does not decide)" if comparison.gate == "overall" else ""


def interval_header(shown: Sequence[Difference]) -> str:
    """The members of a family share a level."""
    return f"{confidence(next((e.confidence for e in shown if e.confidence), None))} interval"


def _tested(comparison: Findings, shown: Sequence[Difference]) -> list[str]:
    p = "p (margin)" if comparison.margin else "Adj. p"
    return ["Points", interval_header(shown), p, RESULT]


def _arms(rates: Sequence[Rate], each: Difference) -> list[Rate]:
    by_id = {rate.id: rate for rate in rates}
    return [by_id[each.baseline], by_id[each.candidate]]


def _arm_headers(each: Difference) -> list[str]:
    names = [each.baseline, each.candidate]
    return names if max(map(len, names)) <= _LONGEST_HEADER else ["From", "To"]


def _rate(each: Rate) -> str:
    return ABSENT if each.rate is None else f"{percent(each.rate)}%"


def _pooled(each: Rate) -> str:
    return ABSENT if each.rate is None else f"{percent(each.successes / each.episodes)}%"


def _rate_span(each: Rate) -> str:
    return " to ".join(map(percent, each.interval)) if each.interval else ABSENT


def _difference(each: Difference) -> list[str]:
    label = _LABELS.get(each.reason or each.verdict, each.verdict)
    if each.difference is None or each.interval is None or each.p_adjusted is None:
        return [ABSENT, ABSENT, ABSENT, label]
    p = each.p_adjusted if each.p_margin is None else each.p_margin
    return [points(each.difference), span(each.interval), p_value(p), label]
