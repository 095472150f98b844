"""Results from which no honest comparison can be made."""

from collections.abc import Mapping, Sequence

import polars as pl

from refractal import RefractalError, did_you_mean
from refractal_stats.wording import count, listing

_AGAIN = "run the plan again into an empty results folder"


def choose_baseline(checkpoints: Sequence[str], baseline: str | None) -> str:
    if len(checkpoints) < 2:
        raise RefractalError("a comparison needs two checkpoints; add one to the catalog")
    if baseline is not None and baseline not in checkpoints:
        raise RefractalError(
            f"the baseline {baseline} is not a checkpoint here{did_you_mean(baseline, checkpoints)}"
        )
    return checkpoints[0] if baseline is None else baseline


def check_hashes(rows: pl.DataFrame, kind: str) -> None:
    """`rows` has the id and the hash of each episode's checkpoint, scene or task, in that order."""
    name, digest = rows.columns
    distinct = rows.lazy().unique().collect().drop_nulls()
    versions = distinct.group_by(name).agg(pl.col(digest).sort())
    for identifier, hashes in versions.sort(name).iter_rows():
        if len(hashes) > 1:
            raise RefractalError(
                f"{kind} {identifier} has {len(hashes)} different hashes"
                f" ({listing([each[:12] for each in hashes])}), so these results mix versions of"
                f" it; {_AGAIN}"
            )


def check_episodes(
    episodes: pl.DataFrame, checkpoints: Sequence[str], tasks: Mapping[str, int]
) -> None:
    """Every episode is one that the plan has, once."""
    keys = episodes.select("checkpoint_id", "task_id", "unit", "scenario")
    if blank := [column.name for column in keys if column.has_nulls()]:
        raise RefractalError(f"some episodes have no {listing(blank)} to pair them by; {_AGAIN}")
    for checkpoint in checkpoints:
        pairs = episodes["pair"].filter(episodes["checkpoint_id"] == checkpoint)
        if pairs.n_unique() < len(pairs):
            raise RefractalError(
                f"checkpoint {checkpoint} has two episodes of one task, scenario and seed; {_AGAIN}"
            )
    tally = episodes.lazy().group_by("checkpoint_id", "task_id").len().collect()
    for checkpoint, task, found in sorted(tally.iter_rows()):
        planned = tasks.get(task, 0) if checkpoint in checkpoints else 0
        if found > planned:
            raise RefractalError(
                f"checkpoint {checkpoint} has {count(found, 'episode')} of task {task} where the"
                f" plan has {planned:,}; {_AGAIN}"
            )


def check_outcomes(episodes: pl.DataFrame, baseline: str) -> None:
    """The baseline and at least one other checkpoint have an outcome."""
    scored = episodes.lazy().drop_nulls("success").select("checkpoint_id").unique().collect()
    names = scored.to_series().to_list()
    remedy = "`refractal run` resumes the plan"
    if errors := episodes["success"].null_count():
        remedy = f"{count(errors, 'episode')} ended in an error, which `refractal status` shows"
    if len(names) < 2:
        who = f"only {names[0]} has" if names else "no checkpoint has"
        raise RefractalError(f"{who} results, and a comparison needs two checkpoints; {remedy}")
    if baseline not in names:
        raise RefractalError(
            f"the baseline {baseline} has no results; name another with --baseline; {remedy}"
        )


def check_pairs(pairs: Mapping[str, pl.DataFrame], baseline: str) -> None:
    """There are pairs, and both arms of each met the same world."""
    if all(frame.is_empty() for frame in pairs.values()):
        raise RefractalError(
            f"{baseline} and {listing(list(pairs))} have no scenario in common with an outcome for"
            " the same task and seed; `refractal run` resumes the plan"
        )
    for candidate, frame in pairs.items():
        arms = f"{baseline} and {candidate}"
        if not frame["same_unit"].all():
            raise RefractalError(f"{arms} give one scenario different unit ids; {_AGAIN}")
        unequal = frame.filter(~pl.col("same_start"))
        if not unequal.is_empty():
            task, seed = unequal.select("task_id", "seed").sort(pl.all()).row(0)
            raise RefractalError(
                f"{arms} started from different states in {unequal.height:,} of"
                f" {count(frame.height, 'pair')} (one is on task {task}, seed {seed}), so a"
                " difference need not be the checkpoints'; make the adapter's reset depend only"
                f" on the scenario and seed, then {_AGAIN}"
            )
