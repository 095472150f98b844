"""Naming trials so that those of a pair agree. Each step edits them, and yields what it assumed."""

import difflib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from refractal import RefractalError
from refractal_stats.importing import lerobot, sheet, vla_eval
from refractal_stats.importing.trials import Log, Trial
from refractal_stats.wording import count, listing

# Under one of these, a task of the same name is another task.
_DEFINING = ("benchmark", "params.suite")


def pair(logs: Sequence[Log], ignore_seeds: bool) -> tuple[list[str], bool]:
    """Give each trial its final task, scenario and seed.

    Returns notes for every comparison, and whether trials that no seed pairs are uneven in number.
    """
    first = logs[0]
    for other in (log for log in logs if log.format != first.format):
        raise RefractalError(
            f"{first.name} is {first.format} and {other.name} is {other.format}, whose episodes"
            " cannot be paired; import files of one kind"
        )
    steps = {vla_eval.FORMAT: _vla_eval, lerobot.FORMAT: _lerobot, sheet.FORMAT: _sheet}
    trials = [trial for log in logs for trial in log.trials]
    by_order = ignore_seeds or all(trial.seed is None for trial in trials)
    notes = list(steps[first.format](logs, ignore_seeds))
    _refuse_repeats(trials)
    _refuse_unpaired(trials)
    uneven = list(_uneven(trials)) if by_order else []
    return [*_misspelt(trials), *notes, *uneven], bool(uneven)


def _vla_eval(logs: Sequence[Log], ignore_seeds: bool) -> Iterator[str]:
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
    yield from _differing_settings(logs)
    if ignore_seeds:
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


def _differing_settings(logs: Sequence[Log]) -> Iterator[str]:
    """Between files that have a task in common."""
    firsts: dict[str, Log] = {}
    differences: dict[str, str] = {}
    for log in (log for log in logs if log.settings):
        others = (firsts.setdefault(trial.task, log) for trial in log.trials)
        for other in {id(each): each for each in others}.values():
            for key in sorted(log.settings.keys() | other.settings.keys()):
                one, two = other.settings.get(key), log.settings.get(key)
                if one == two:
                    continue
                if key in _DEFINING and one and two:
                    raise RefractalError(
                        f"{other.name} has the {key} {_shown(one)} and {log.name} has"
                        f" {_shown(two)}, so their tasks only share names; import files of one"
                        " benchmark"
                    )
                differences.setdefault(
                    key, f"{json.dumps(key)[1:-1]} {_shown(one)} or {_shown(two)}"
                )
    if differences:
        yield (
            f"The files' settings differ: {listing([*differences.values()], 8)}. Any that changes"
            " the task, and not only what the policy sees, is part of the difference."
        )


def _shown(value: Any) -> str:
    return "unset" if value is None else f"{json.dumps(value):.80}"


def _lerobot(logs: Sequence[Log], ignore_seeds: bool) -> Iterator[str]:
    trials = [trial for log in logs for trial in log.trials]
    named = {(t.scene, t.task) for t in trials if t.task != lerobot.UNNAMED}
    if unnamed := [trial for trial in trials if trial.task == lerobot.UNNAMED]:
        if len(named) > 1:
            raise RefractalError(
                f"{unnamed[0].place}: names no task, so it cannot be paired with files that have"
                f" {len(named)}; evaluate the checkpoints with one version of LeRobot"
            )
        for trial in unnamed if named else ():
            ((trial.scene, trial.task),) = named
        yield "LeRobot's per_episode files name no task, so all are taken to be of the same one."
    # Here a seed draws the start state, so it names a scenario and not a repeat of one.
    by_seed = not ignore_seeds and all(trial.seed is not None for trial in trials)
    for trial in trials:
        trial.scenario = str(trial.seed) if by_seed else trial.scenario
        trial.seed = None
    if not by_seed:
        yield (
            "Episodes are paired by position, not by seed. That assumes that every checkpoint was"
            " evaluated with the same seed and batch size."
        )


def _sheet(logs: Sequence[Log], ignore_seeds: bool) -> Iterator[str]:
    trials = [trial for log in logs for trial in log.trials]
    yield from _one_spelling(trials)
    seeded = [log for log in logs if log.trials[0].seed is not None]
    if seeded and not ignore_seeds:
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
            " scenario is compared. That misleads if trials were repeated for their outcome."
        )


def _misspelt(trials: Sequence[Trial]) -> Iterator[str]:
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
            yield (
                f"{name} is compared as a checkpoint of its own, with {count(len(own), 'episode')}"
                f" ({place}). If it is {near} misspelt, correct it and import again."
            )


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
