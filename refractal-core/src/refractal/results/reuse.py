"""`run --reuse`: taking over episodes of the same identity from other plans' results."""

from collections.abc import Collection, Iterable
from pathlib import Path

import attrs
import polars as pl

from refractal.errors import RefractalError
from refractal.isolation.loaded import Loaded
from refractal.plan.work import Work
from refractal.results.conditions import Conditions, differences, read_conditions, read_likenesses
from refractal.results.folder import WritableResults, find_results, open_store
from refractal.results.ledger import OWNERS, Ledger, changed_on_disk, played_by
from refractal.results.rows import COLUMNS, PART_COLUMNS
from refractal.results.store import Store
from refractal.serving.likeness import Likeness

_SAME = ["scene_hash", "task_hash", "scenario_hash"]
# What the new plan may call otherwise.
_LABELS = ["scene_id", "task_id", "scenario_set", "unit_id", "perturbation_level"]


@attrs.frozen
class Reused:
    """Episodes, with the record of their files and of their servers.

    `sources` has the results that they come from, each with the new ids of its scenes.
    """

    rows: pl.DataFrame = attrs.Factory(pl.DataFrame)
    loaded: Loaded = attrs.Factory(Loaded)
    likenesses: dict[str, Likeness] = attrs.Factory(dict)
    sources: list[tuple[Store, dict[str, str]]] = attrs.Factory(list)

    def refuse_other_conditions(self, now: Conditions) -> None:
        for store, scenes in self.sources:
            if (earlier := read_conditions(store)) is None:
                continue
            before = {new: earlier.scenes.get(old) for old, new in scenes.items()}
            after = {new: now.scenes.get(new) for new in scenes.values()}
            sides = attrs.evolve(earlier, scenes=before), attrs.evolve(now, scenes=after)
            if listing := differences(*sides):
                raise RefractalError(
                    f"the episodes in {store} ran under other conditions:{listing}\nReuse them all"
                    " the same with --allow-changes, or leave out --reuse."
                )


def reusable(
    work: Work,
    locations: Iterable[str | Path],
    have: pl.DataFrame,
    likenesses: dict[str, Likeness],
    served: Collection[str],
    elsewhere: Collection[str],
) -> Reused:
    """The episodes with a verdict there whose files are still the same, less the ids in `have`.

    `likenesses` are those known so far of the servers of the checkpoints in `served`.
    """
    plan, loaded, sources = work.plan, Loaded(), []
    planned = pl.DataFrame(
        (work.columns(task, scenario) for _, task, scenario, _ in work.scenarios()),
        schema={name: COLUMNS[name] for name in (*_SAME, *_LABELS)},
    )
    arms = [f"{each.hash}{each.checkpoint.id}" for each in plan.experiment.checkpoints]
    seeds = plan.experiment.seed_range
    wanted = (pl.col("checkpoint_hash") + pl.col("checkpoint_id")).is_in(arms)
    wanted &= pl.col("seed").is_between(seeds.start, seeds.stop, closed="left")
    found = [pl.DataFrame(schema=PART_COLUMNS)]
    for source in (each for location in locations for each in find_results(location)):
        store = open_store(source.location)
        theirs, answers = Ledger(store).read(), read_likenesses(store, plan, served)
        stale = changed_on_disk(theirs, plan.root, elsewhere)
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
        if len(rows):
            sources.append((store, dict(rows.select("scene_id", "scene_id_now").unique().rows())))
        relabelled = rows.with_columns(
            *(pl.col(f"{name}_now").alias(name) for name in _LABELS),
            pl.col("reused_from").fill_null(source.manifest.plan_id),
        )
        found.append(relabelled.select(list(PART_COLUMNS)))
        have = pl.concat([have, rows.select("episode_id")])
        loaded |= theirs.of({owner for column in OWNERS for owner in rows[column].unique()})
        likenesses = likenesses | {
            name: each for name, each in answers.items() if name in rows["checkpoint_id"]
        }
    return Reused(pl.concat(found), loaded, likenesses, sources)
