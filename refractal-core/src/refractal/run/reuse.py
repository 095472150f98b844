"""`run --reuse`: taking over episodes of the same identity from other plans' results."""

from collections.abc import Iterable
from pathlib import Path

import attrs
import polars as pl

from refractal.errors import RefractalError
from refractal.isolation.loaded import Loaded
from refractal.plan.work import scenario_columns
from refractal.results.conditions import Conditions, differences, read_conditions, read_likenesses
from refractal.results.folder import WritableResults, find_results, open_store
from refractal.results.ledger import OWNERS, Ledger, changed_on_disk, played_by
from refractal.results.rows import COLUMNS, PART_COLUMNS
from refractal.results.store import Store
from refractal.run.request import Request
from refractal.serving.likeness import Likeness

_SAME = ["scene_hash", "task_hash", "scenario_hash"]
# What the new plan may call otherwise.
_LABELS = ["scene_id", "task_id", "scenario_set", "unit_id", "perturbation_level"]


@attrs.frozen
class Reused:
    """Episodes, with the record of their files and of their servers."""

    rows: pl.DataFrame
    loaded: Loaded
    likenesses: dict[str, Likeness]


def reusable(
    request: Request, own: WritableResults, locations: Iterable[str | Path], now: Conditions | None
) -> Reused:
    """The episodes with a verdict there and none here, whose files are still the same.

    With `now`, other conditions are refused.
    """
    plan, experiment, served = request.plan, request.plan.experiment, request.settings.servers
    loaded = Loaded()
    likenesses = read_likenesses(request.store, plan, served) if own.has_attempts() else {}
    planned = pl.DataFrame(
        (columns for task in experiment.tasks for _, columns in scenario_columns(experiment, task)),
        schema={name: COLUMNS[name] for name in (*_SAME, *_LABELS)},
    )
    arms = [f"{each.hash}{each.checkpoint.id}" for each in experiment.checkpoints]
    seeds = experiment.seed_range
    wanted = (pl.col("checkpoint_hash") + pl.col("checkpoint_id")).is_in(arms)
    wanted &= pl.col("seed").is_between(seeds.start, seeds.stop, closed="left")
    have = own.episodes(["episode_id", "success"]).drop_nulls().select("episode_id")
    found = [pl.DataFrame(schema=PART_COLUMNS)]
    for source in (each for location in locations for each in find_results(location)):
        store = open_store(source.location)
        theirs, answers = Ledger(store).read(), read_likenesses(store, plan, served)
        stale = changed_on_disk(theirs, plan.root, request.settings.elsewhere(plan))
        # Only one likeness of a server can be compared with it.
        unsure = [name for name, each in answers.items() if likenesses.get(name, each) != each]
        stands = ~played_by(stale) & ~pl.col("checkpoint_id").is_in(unsure)
        rows = (
            WritableResults(store, source.manifest)
            .with_actions(wanted & stands)
            .filter(pl.col("success").is_not_null())
            .join(have.lazy(), on="episode_id", how="anti")
            .join(planned.lazy(), on=_SAME, suffix="_now")
            .collect()
        )
        if now and len(rows):
            _refuse_other_conditions(
                store, dict(rows.select("scene_id", "scene_id_now").rows()), now
            )
        relabelled = rows.with_columns(
            *(pl.col(f"{name}_now").alias(name) for name in _LABELS),
            pl.col("reused_from").fill_null(source.manifest.plan_id),
        )
        found.append(relabelled.select(list(PART_COLUMNS)))
        have = pl.concat([have, rows.select("episode_id")])
        loaded |= theirs.of({owner for column in OWNERS for owner in rows[column].unique()})
        likenesses |= {
            name: each for name, each in answers.items() if name in rows["checkpoint_id"]
        }
    return Reused(pl.concat(found), loaded, likenesses)


def _refuse_other_conditions(store: Store, scenes: dict[str, str], now: Conditions) -> None:
    if (earlier := read_conditions(store)) is None:
        return
    before, after = (
        Conditions(
            scenes={
                new: side.scenes.get(old if side is earlier else new) for old, new in scenes.items()
            },
            versions=side.versions,
        )
        for side in (earlier, now)
    )
    if listing := differences(before, after):
        raise RefractalError(
            f"the episodes in {store} ran under other conditions:{listing}\nReuse them all the"
            " same with --allow-changes, or leave out --reuse."
        )
