"""From a run's results to a `Comparison`."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from refractal import RefractalError, Results, open_results
from refractal_stats import cautions, estimation, pairing, refusals
from refractal_stats.comparison import Comparison
from refractal_stats.estimates import TaskComparison


def compare(results: Results | str | Path, *, baseline: str | None = None) -> Comparison:
    """Compare each checkpoint of a run with `baseline`, by default the catalog's first.

    `results` is what `refractal.open_results` returns, or a location that holds one plan's results.
    Raises `RefractalError` when they cannot support a comparison.
    """
    if isinstance(results, str | Path):
        results = open_results(results)
    manifest = results.manifest
    try:
        baseline = refusals.choose_baseline(manifest.checkpoints, baseline)
        episodes = pairing.compact(results.episodes(pairing.COLUMNS))
        # Read apart to bound memory, and second, so that they cover all that a live run gave above.
        for kind in ("checkpoint", "scene", "task"):
            refusals.check_hashes(results.episodes([f"{kind}_id", f"{kind}_hash"]), kind)
        return compare_episodes(
            episodes, manifest.plan_id, manifest.checkpoints, manifest.tasks, baseline
        )
    except RefractalError as error:
        # The pure steps do not know the place; a failed read has named it already.
        if results.location in str(error):
            raise
        raise RefractalError(f"{results.location}: {error}") from None


def compare_episodes(
    episodes: pl.DataFrame,
    plan_id: str,
    checkpoints: Sequence[str],
    tasks: Mapping[str, int],
    baseline: str,
) -> Comparison:
    """A pure function of `pairing.compact` rows. `tasks` has one checkpoint's planned episodes."""
    refusals.check_episodes(episodes, checkpoints, tasks)
    refusals.check_outcomes(episodes, baseline)
    pairs = {
        name: pairing.pair(episodes, baseline, name) for name in checkpoints if name != baseline
    }
    refusals.check_pairs(pairs, baseline)

    outcomes = episodes.select("checkpoint_id", "task_id", "unit", "success")
    arms = _split(outcomes, "checkpoint_id", checkpoints)
    rates = tuple(estimation.rate(name, arm) for name, arm in arms.items())
    differences = estimation.judge(
        [estimation.difference(baseline, name, frame) for name, frame in pairs.items()]
    )
    by_task = _by_task(list(tasks), arms, pairs, baseline)
    planned = len(checkpoints) * sum(tasks.values())
    missing = planned - episodes.height
    return Comparison(
        plan_id=plan_id,
        episodes_planned=planned,
        episodes_missing=missing,
        checkpoints=rates,
        comparisons=differences,
        tasks=by_task,
        warnings=(
            *cautions.partial_run(missing, planned),
            *cautions.errors(rates),
            *cautions.idle_seeds(episodes),
            *cautions.identical_arms(pairs, baseline),
            *cautions.few_units(differences),
            *cautions.hidden_by_overall(differences, by_task),
        ),
    )


def _by_task(
    tasks: Sequence[str],
    arms: Mapping[str, pl.DataFrame],
    pairs: Mapping[str, pl.DataFrame],
    baseline: str,
) -> tuple[TaskComparison, ...]:
    """Every task of every candidate is in one Holm family."""
    task_arms = {name: _split(frame, "task_id", tasks) for name, frame in arms.items()}
    task_pairs = {name: _split(frame, "task_id", tasks) for name, frame in pairs.items()}
    family = [
        estimation.difference(baseline, name, task_pairs[name][task])
        for task in tasks
        for name in pairs
    ]
    judged = iter(estimation.judge(family))
    return tuple(
        TaskComparison(
            id=task,
            checkpoints=tuple(estimation.rate(name, task_arms[name][task]) for name in arms),
            comparisons=tuple(islice(judged, len(pairs))),
        )
        for task in tasks
    )


def _split(frame: pl.DataFrame, column: str, names: Sequence[str]) -> dict[str, pl.DataFrame]:
    """A frame for each name, empty where it has no rows."""
    parts = frame.partition_by(column, as_dict=True, include_key=False)
    return {name: parts.get((name,), frame.clear()) for name in names}
