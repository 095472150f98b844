"""What a reader must know before trusting the numbers."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from refractal_stats import score
from refractal_stats.estimates import Difference, Rate, TaskComparison
from refractal_stats.wording import count, listing


def partial_run(missing: int, planned: int) -> Iterator[str]:
    if missing:
        yield (
            f"The run is partial: {planned - missing:,} of {count(planned, 'episode')}. Those that"
            " finish first may not be typical; `refractal run` resumes the plan."
        )


def errors(rates: Sequence[Rate]) -> Iterator[str]:
    for each in rates:
        if each.errors:
            yield (
                f"{each.id} had an error in {each.errors:,} of"
                f" {count(each.episodes + each.errors, 'episode')}. Errors are not failures: they"
                " and their pairs are left out, and their outcomes could change the verdict."
            )


def idle_seeds(episodes: pl.DataFrame) -> Iterator[str]:
    """Checkpoints that, on some task, end every scenario in one state whatever the seed."""
    tasks = (
        episodes.lazy()
        .drop_nulls(["success", "final"])
        .group_by("checkpoint_id", "task_id", "scenario")
        .agg(seeds=pl.len(), idle=pl.col("final").min() == pl.col("final").max())
        .filter(pl.col("seeds") > 1)
        .group_by("checkpoint_id", "task_id")
        .agg(pl.col("idle").all())
        .sort("checkpoint_id", "task_id")
        .collect()
    )
    for (checkpoint,), own in tasks.group_by("checkpoint_id", maintain_order=True):
        if idle := own.filter("idle")["task_id"].to_list():
            where = "" if len(idle) == own.height else f" on {listing(idle)}"
            yield (
                f"Seeds changed nothing for {checkpoint}{where}: each scenario ended in the same"
                " state under every seed. The repeats add no evidence; more scenarios would."
            )


def identical_arms(pairs: Mapping[str, pl.DataFrame], baseline: str) -> Iterator[str]:
    for candidate, frame in pairs.items():
        if frame.is_empty() or (frame["value"] != 0).any():
            continue
        if frame["same_final"].fill_null(False).all():
            yield (
                f"{baseline} and {candidate} behaved identically: every pair ended in the same"
                " state. Check that they load different weights."
            )
        else:
            yield f"{baseline} and {candidate} had the same outcome in every pair."


def few_units(differences: Sequence[Difference]) -> Iterator[str]:
    """Candidates that would pass even if they lost every pair."""
    for each in differences:
        if each.verdict == "no_difference":
            all_lost = score.Sample.of(np.full(each.units, -1.0), score.DIFFERENCE)
            if score.p_value(all_lost) * len(differences) >= score.ALPHA:
                yield (
                    f"With {count(each.units, 'scenario')}, even losing every pair might not show"
                    f" {each.candidate} to be worse. Add scenarios; more seeds will not help."
                )


def hidden_by_overall(
    differences: Sequence[Difference], tasks: Sequence[TaskComparison]
) -> Iterator[str]:
    """Tasks that the overall verdict does not speak for."""
    for index, overall in enumerate(differences):
        if overall.verdict == "unanswerable":
            continue
        verdicts = {task.id: task.comparisons[index].verdict for task in tasks}
        worse = [task for task, verdict in verdicts.items() if verdict == "worse"]
        if worse and overall.verdict != "worse":
            yield (
                f"{overall.candidate} is worse than {overall.baseline} on {listing(worse)},"
                " although only the overall difference decides."
            )
        if unpaired := [task for task, verdict in verdicts.items() if verdict == "unanswerable"]:
            yield (
                f"{overall.candidate} and {overall.baseline} have no pairs on {listing(unpaired)},"
                " which the overall difference therefore leaves out."
            )
