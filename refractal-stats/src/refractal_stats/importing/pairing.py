"""Naming trials so that those of a pair agree. Each step edits them, and yields what it assumed."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from refractal import RefractalError
from refractal_stats.importing import lerobot, settings, sheet, vla_eval
from refractal_stats.importing.trials import Log, Trial, Waivers
from refractal_stats.wording import count, listing

# How rarely chance may tie a checkpoint's number of trials to their outcomes as closely.
_CHANCE = 0.01
_PUNCTUATION = re.compile(r"[\s_.,:;'*-]")


def pair(logs: Sequence[Log], waivers: Waivers) -> tuple[list[str], bool]:
    """Give each trial its final task, scenario and seed.

    Returns notes for every comparison, and whether trials that no seed pairs are uneven in number.
    """
    first = logs[0]
    for other in (log for log in logs if log.format != first.format):
        raise RefractalError(
            f"{first.name} is {first.format} and {other.name} is {other.format}, whose episodes"
            " cannot be paired; import files of one kind"
        )
    steps = {vla_eval.FORMAT: _vla_eval, lerobot.FORMAT: lerobot.pair, sheet.FORMAT: _sheet}
    trials = [trial for log in logs for trial in log.trials]
    by_order = waivers.ignore_seeds or all(trial.seed is None for trial in trials)
    notes = list(steps[first.format](logs, waivers))
    _refuse_repeats(trials)
    _refuse_unpaired(trials)
    by_hand = first.format == sheet.FORMAT
    misspelt = list(_misspelt(trials, by_hand))
    uneven = list(_uneven(trials)) if by_order else []
    if uneven and by_hand:
        _refuse_repeats_by_outcome(trials)
    return [*misspelt, *notes, *uneven], bool(uneven)


def _vla_eval(logs: Sequence[Log], waivers: Waivers) -> Iterator[str]:
    trials = [trial for log in logs for trial in log.trials]
    # LIBERO-90 gives several tasks one instruction, and variants of a benchmark share all theirs.
    shared = _ambiguous(trials, "scene")
    for trial in trials:
        trial.task = f"{trial.scene}: {trial.task}" if trial.task in shared else trial.task
    shared = _ambiguous(trials, "variant")
    scenes: dict[str, str] = {}
    for trial in trials:
        trial.scene = scenes.setdefault(trial.task, trial.scene)
        if trial.task in shared:
            trial.scenario = f"{trial.variant}/{trial.scenario}"
    yield from settings.differences(logs, waivers.allow_changes)
    if waivers.ignore_seeds:
        _refuse_repeats(trials)
        _number_in_order(trials)
        yield "Seeds were ignored, so the episodes of a pair may have started in different states."
    elif any(trial.seed is not None for trial in trials):
        for trial in (trial for trial in trials if trial.seed is None):
            raise RefractalError(
                f"{trial.place}: has no seed, though other files do; --ignore-seeds pairs episodes"
                " by their number alone"
            )


def _ambiguous(trials: Sequence[Trial], field: str) -> set[str]:
    """The task names that one checkpoint has with several values of `field`."""
    distinct = {(t.checkpoint, t.task, getattr(t, field)) for t in trials}
    return {task for (_, task), n in Counter(each[:2] for each in distinct).items() if n > 1}


def _sheet(logs: Sequence[Log], waivers: Waivers) -> Iterator[str]:
    trials = [trial for log in logs for trial in log.trials]
    yield from _one_spelling(trials)
    _refuse_split_pairs(trials)
    seeded = [log for log in logs if log.trials[0].seed is not None]
    if seeded and not waivers.ignore_seeds:
        for log in (log for log in logs if log.trials[0].seed is None):
            raise RefractalError(
                f"{log.name}: has no seeds, though {seeded[0].name} does; add them, or import with"
                " --ignore-seeds"
            )
        return
    _number_in_order(trials)
    if again := [trial for trial in trials if trial.seed]:
        yield (
            f"An earlier row has the checkpoint, task and scenario of {count(len(again), 'row')}"
            f" ({listing([trial.place for trial in again], 1)}). They are taken as further trials"
            " of that scenario."
        )


def _number_in_order(trials: Sequence[Trial]) -> None:
    repeats: Counter[tuple[str, str, str]] = Counter()
    # Blank trials come last, so that one that was done again is paired in its place.
    for trial in sorted(trials, key=lambda trial: trial.success is None):
        key = trial.checkpoint, trial.task, trial.scenario
        trial.seed = repeats[key]
        repeats[key] += 1


def _uneven(trials: Sequence[Trial]) -> Iterator[str]:
    """Pairing these in order would leave out one checkpoint's later trials."""
    if not any(trial.seed for trial in trials):
        return
    scored = Counter((t.task, t.scenario, t.checkpoint) for t in trials if t.success is not None)
    firsts: dict[tuple[str, str], int] = {}
    uneven = {key[:2]: None for key, n in scored.items() if firsts.setdefault(key[:2], n) != n}
    if uneven:
        task, scenario = next(iter(uneven))
        yield (
            f"The checkpoints have different numbers of trials of {count(len(uneven), 'scenario')}"
            f" (the first is {scenario} of {task}), so each one's mean over all its trials of a"
            " scenario is compared."
        )


def _refuse_repeats_by_outcome(trials: Sequence[Trial]) -> None:
    """Trying again after a failure makes a mean too high, and only that checkpoint's."""
    from scipy.stats import fisher_exact  # slow to import, and seldom needed

    groups: dict[str, tuple[list[Trial], list[Trial]]] = defaultdict(lambda: ([], []))
    for (name, _, _), scenarios in _planned_alike(trials).items():
        numbers = {number for number, _ in scenarios}
        for number, own in scenarios if len(numbers) > 1 else ():
            groups[name][number > min(numbers)].extend(own)
    for name, (fewest, more) in groups.items():
        won, also = (sum(bool(trial.success) for trial in own) for own in (fewest, more))
        table = np.array([[won, len(fewest) - won], [also, len(more) - also]])
        if fisher_exact(table).pvalue < _CHANCE:
            raise RefractalError(
                f"{more[0].place}: {name} has extra trials of this and other scenarios, and"
                f" succeeded in {also} of {len(more)} trials of those, against {won} of"
                f" {len(fewest)} elsewhere. Trials that are repeated for their outcome bias the"
                " mean; keep only as many of each scenario's first trials as were planned"
            )


def _planned_alike(
    trials: Sequence[Trial],
) -> dict[tuple[str, str, int], list[tuple[int, list[Trial]]]]:
    """Each scenario's number of trials and those with an outcome, by checkpoint, task and plan.

    A plan may give hard scenarios more trials, which shows in how many the other checkpoints have.
    """
    cells: dict[tuple[str, str], dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        cells[trial.task, trial.scenario][trial.checkpoint].append(trial)
    found = defaultdict(list)
    for (task, _), arms in cells.items():
        for name, own in arms.items():
            planned = min((len(arms[other]) for other in arms if other != name), default=0)
            if scored := [trial for trial in own if trial.success is not None]:
                # A blank that was not done again still stands for a planned trial.
                number = max(len(scored), min(len(own), planned))
                found[name, task, planned].append((number, scored))
    return found


def _misspelt(trials: Sequence[Trial], by_hand: bool) -> Iterator[str]:
    """A checkpoint with a name like another's, and either far fewer episodes or none of its."""
    slots: dict[str, set[tuple[str, str, int | None]]] = defaultdict(set)
    for trial in trials:
        slots[trial.checkpoint].add((trial.task, trial.scenario, trial.seed))
    names = sorted(slots, key=lambda name: -len(slots[name]))
    for rank, name in enumerate(names):
        own = slots[name]
        likely = [n for n in names[:rank] if 2 * len(own) < len(slots[n]) or not own & slots[n]]
        for near in difflib.get_close_matches(name, likely, n=1):
            place = next(trial.place for trial in trials if trial.checkpoint == name)
            if by_hand and _fills_gaps(name, near, trials):
                raise RefractalError(
                    f"{place}: {name} has only trials that {near} lacks, so it looks like {near}"
                    " misspelt; correct it, or give another checkpoint a name that is less alike"
                )
            yield (
                f"{name} is compared as a checkpoint of its own, with {count(len(own), 'episode')}"
                f" ({place}). If it is {near} misspelt, correct it and import again."
            )


def _fills_gaps(name: str, near: str, trials: Sequence[Trial]) -> bool:
    """Not for numbered checkpoints of one training run, or for one that has tasks of its own."""
    tasks = [{trial.task for trial in trials if trial.checkpoint == each} for each in (name, near)]
    if re.sub(r"\d+", "0", name) == re.sub(r"\d+", "0", near) or not set.intersection(*tasks):
        return False
    met: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for trial in trials:
        met[trial.task, trial.scenario][trial.checkpoint] += 1
    return all(n[name] + n[near] <= max(n.values()) for n in met.values() if n[name])


def _one_spelling(trials: Sequence[Trial]) -> Iterator[str]:
    merged: dict[str, None] = {}
    for field in ("checkpoint", "task", "scenario"):
        spellings: dict[str, str] = {}
        for trial in trials:
            written = getattr(trial, field)
            if (first := spellings.setdefault(written.casefold(), written)) != written:
                merged[f"{field} {written} as {first}"] = None
                setattr(trial, field, first)
    if merged:
        yield f"Names that differ only in letter case were read as one: {listing([*merged])}."


def _refuse_split_pairs(trials: Sequence[Trial]) -> None:
    """Scenarios 1.5 and 15 may well be two, but not if no checkpoint has met both."""
    slots: dict[tuple[str, str], dict[str, Trial]] = defaultdict(dict)
    for trial in trials:
        slots[trial.task, trial.scenario].setdefault(trial.checkpoint, trial)
    alike: dict[tuple[str, ...], dict[str, Trial]] = {}
    for names, arms in slots.items():
        earlier = alike.setdefault(tuple(_PUNCTUATION.sub("", name) for name in names), arms)
        if not earlier.keys() & arms.keys():
            one, other = (next(iter(each.values())) for each in (arms, earlier))
            raise RefractalError(
                f"{one.place}: task {one.task!r}, scenario {one.scenario!r} would not pair with"
                f" {other.task!r}, {other.scenario!r} at {other.place}; write them alike, or if"
                " they are two scenarios, make them differ in more than punctuation"
            )


def _refuse_repeats(trials: Sequence[Trial]) -> None:
    seen: dict[tuple[str, str, str, int | None], Trial] = {}
    for trial in trials:
        key = trial.checkpoint, trial.task, trial.scenario, trial.seed
        if (earlier := seen.setdefault(key, trial)) is not trial:
            raise RefractalError(
                f"{trial.place}: {_describe(trial)} is also at {earlier.place}; an episode can"
                " count only once, so remove one or give it a seed of its own"
            )


def _refuse_unpaired(trials: Sequence[Trial]) -> None:
    """Each checkpoint has some episode that another has too."""
    arms = Counter((trial.task, trial.scenario, trial.seed) for trial in trials)
    paired = {t.checkpoint for t in trials if arms[t.task, t.scenario, t.seed] > 1}
    firsts = {trial.checkpoint: trial for trial in reversed(trials)}
    for name in firsts if len(firsts) > 1 else ():
        if name not in paired:
            other = next(trial for trial in trials if trial.checkpoint != name)
            raise RefractalError(
                f"{firsts[name].place}: {name} has no scenario in common with another checkpoint."
                f" Its first is {_describe(firsts[name])}, against {_describe(other)}; correct the"
                " names, or use --ignore-seeds if only the seeds differ"
            )


def _describe(trial: Trial) -> str:
    seed = f", seed {trial.seed}" * (trial.seed is not None)
    return f"{trial.checkpoint} on task {trial.task}, scenario {trial.scenario}{seed}"
