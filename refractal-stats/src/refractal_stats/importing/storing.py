"""`refractal import` as a function."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import polars as pl

from refractal import RefractalError, Results, store_results
from refractal_stats.importing import files, pairing, sheet
from refractal_stats.importing.trials import MOST_EPISODES, Log, Run, Trial, Waivers
from refractal_stats.wording import listing, names_taken_as_starts

Source = str | Path | tuple[str, str | Path]
_AS_READ = {
    "checkpoint_id": ("checkpoint", pl.String),
    "scene_id": ("scene", pl.String),
    "task_id": ("task", pl.String),
    "success": ("success", pl.Boolean),
    "error": ("error", pl.String),
    "steps": ("steps", pl.Int64),
    "duration_sec": ("duration_sec", pl.Float64),
}


def import_results(
    output: str | Path,
    sources: Iterable[Source],
    *,
    ignore_seeds: bool = False,
    same_starts: bool = False,
    allow_changes: bool = False,
    own_starts: bool = False,
    shared_starts: bool = False,
) -> Results:
    """Store other tools' results under `output`, ready for `compare`.

    A source is `(checkpoint id, file)`, or just the file for a CSV that names its checkpoints.
    The first source's id is the baseline; if it has none, `compare` must be told the baseline.
    Raises `RefractalError` for a file that is ambiguous.
    """
    if own_starts and shared_starts:
        raise RefractalError("--own-starts and --shared-starts contradict each other; give one")
    read, total = [], 0
    given, copies = list(_files(sources)), dict[tuple[str | None, str], Path]()
    for checkpoint, path in given:
        read.append(files.read(path, checkpoint))
        if (original := copies.setdefault((checkpoint, read[-1][1]), path)) != path:
            raise RefractalError(
                f"{path}: a copy of {original}, and an episode can count only once"
            )
        if (total := total + len(read[-1][0].trials)) > MOST_EPISODES:
            raise RefractalError(f"{path}: takes the import past {MOST_EPISODES:,} episodes")
    logs = [log for log, _ in read]
    if not any(log.trials for log in logs):
        raise RefractalError("there are no episodes to import")
    waivers = Waivers(
        ignore_seeds=ignore_seeds, same_starts=same_starts, allow_changes=allow_changes
    )
    notes, uneven = pairing.pair(logs, waivers)
    trials = [trial for log in logs for trial in log.trials]
    checkpoints = list(dict.fromkeys(trial.checkpoint for trial in trials))
    partial = list(_partial(logs))
    across_tasks = logs[0].format == sheet.FORMAT and not own_starts
    if across_tasks and not shared_starts:
        notes += _shared_names(trials)
    source = {
        "files": [
            {"name": log.name, "format": log.format, "version": log.version, "sha256": digest}
            for log, digest in read
        ],
        # The order of a sheet's rows says nothing, since sorting changes it.
        "baseline": given[0][0],
        "shared_starts": shared_starts,
        "partial": bool(partial),
        "uneven_trials": uneven,
        "notes": [*partial, *notes],
    }
    rows = _rows(trials, across_tasks=across_tasks)
    return store_results(output, rows, checkpoints=checkpoints, source=source)


def _files(sources: Iterable[Source]) -> Iterator[tuple[str | None, Path]]:
    seen = set()
    for source in sources:
        checkpoint, pattern = source if isinstance(source, tuple) else (None, source)
        if checkpoint is not None and not (checkpoint.strip() and checkpoint.isprintable()):
            raise RefractalError(f"{pattern}: {checkpoint!r} cannot be a checkpoint's id")
        for path in files.expand(pattern):
            if (checkpoint, path.resolve()) in seen:
                raise RefractalError(f"{path}: given twice, and an episode can count only once")
            seen.add((checkpoint, path.resolve()))
            yield checkpoint, path


def _partial(logs: Sequence[Log]) -> Iterator[str]:
    if stopped := [log.name for log in logs if log.partial]:
        yield f"vla-eval marked {listing(stopped)} as partial; finish that run and import it again."
    found: dict[Run, set[int]] = defaultdict(set)
    for run, number in (log.shard for log in logs if log.shard):
        found[run].add(number)
    for run, numbers in found.items():
        if len(numbers) < run.shards:
            yield (
                f"{run.checkpoint} has only {len(numbers)} of the {run.shards} shards of"
                f" {run.benchmark}; import them all."
            )


def _shared_names(trials: Sequence[Trial]) -> Iterator[str]:
    cells = {(trial.task, trial.scenario) for trial in trials}
    if len(names := {scenario for _, scenario in cells}) < len(cells):
        yield names_taken_as_starts(len(cells), len(names))


def _rows(trials: Sequence[Trial], *, across_tasks: bool) -> pl.DataFrame:
    """The unit is the task and scenario, or with `across_tasks` the scenario on all of them."""
    shared = cache(_digest)
    params = cache(lambda scenario: json.dumps({"scenario": scenario}, ensure_ascii=False))
    units = scenarios = [shared(trial.task, trial.scenario) for trial in trials]
    if across_tasks:
        homes = dict(sorted({(trial.scenario, trial.task) for trial in trials}))
        units = [shared(homes[trial.scenario], trial.scenario) for trial in trials]
    return pl.DataFrame(
        [
            *(
                pl.Series(column, [getattr(trial, field) for trial in trials], kind)
                for column, (field, kind) in _AS_READ.items()
            ),
            pl.Series("unit_id", units),
            *(pl.Series(name, scenarios) for name in ("scenario_hash", "base_scenario_hash")),
            pl.Series("seed", [trial.seed or 0 for trial in trials], pl.Int64),
            pl.Series("params", [params(trial.scenario) for trial in trials]),
            pl.Series(
                "episode_id", [_digest(t.checkpoint, t.task, t.scenario, t.seed) for t in trials]
            ),
        ]
    ).with_columns(perturbations=pl.lit("[]"))


def _digest(*parts: str | int | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
