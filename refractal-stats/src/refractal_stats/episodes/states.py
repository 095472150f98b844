"""Which states count as the same, for an engine that repeats only within a tolerance."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

_KEPT = (
    "checkpoint_id",
    "task_id",
    "scenario_set",
    "unit",
    "scenario",
    "plain",
    "seed",
    "pair",
    "success",
    "start",
    "final",
    "tolerance",
    "start_state",
    "final_state",
)
_ROWS_AT_ONCE = 100_000


class States:
    """They may not fit in memory, so they wait in `folder`, in piles of whole units."""

    def __init__(self, folder: Path, episodes: int) -> None:
        self._folder, self._piles = folder, 1 + episodes // _ROWS_AT_ONCE
        self._files: dict[int, list[Path]] = {}
        self._rows = 0

    def add(self, batch: pl.DataFrame) -> None:
        """The next episodes, in order."""
        if batch["tolerance"].count():
            rows = batch.select(*_KEPT).with_row_index("row", self._rows)
            rows = rows.filter(pl.col("tolerance").is_not_null())
            pile = pl.struct("task_id", "unit").hash() % self._piles
            for (number,), part in rows.group_by(pile.alias("pile")):
                part.write_ipc(path := self._folder / f"{number}-{self._rows}")
                self._files.setdefault(number, []).append(path)
        self._rows += batch.height

    def settle(self, episodes: pl.DataFrame) -> pl.DataFrame:
        """All the episodes, with one digest for states that are close, `ending` and `across`."""
        columns = {name: episodes[name] for name in ("start", "final")}
        columns["ending"], columns["across"] = episodes["final"], episodes["final"]
        for paths in self._files.values():
            pile = pl.concat(pl.read_ipc(path.read_bytes()) for path in paths)
            settled = pile.select(
                "row",
                start=_within_tolerance("start", ["pair"]),
                final=_within_tolerance("final", ["pair"]),
                ending=_within_tolerance("final", ["checkpoint_id", "task_id", "scenario"]),
            )
            for found in (settled, _across_perturbations(pile)):
                for name in found.columns[1:]:
                    columns[name].scatter(found["row"], found[name])
        return episodes.with_columns(**columns)


def _across_perturbations(pile: pl.DataFrame) -> pl.DataFrame:
    """The digest of the unperturbed twin if that is close, or else of the set's first level."""
    trial = ["checkpoint_id", "task_id", "unit", "seed"]
    perturbed = pile.filter(~pl.col("plain").all().over("task_id", "unit"))
    ordered = perturbed.sort("plain", descending=True, maintain_order=True)
    as_twin = ordered.with_columns(across=_within_tolerance("final", trial))
    is_twins = pl.col("across") == pl.col("across").first().over(trial)
    as_level = _within_tolerance("final", [*trial, "scenario_set", "is_twins"])
    return as_twin.with_columns(is_twins=is_twins).select(
        "row", across=pl.when("is_twins").then("across").otherwise(as_level)
    )


def _within_tolerance(digest: str, group: Sequence[str]) -> pl.Expr:
    """The digest of the group's first episode, for each episode whose state is close to its."""
    state = pl.col(f"{digest}_state")
    peers = [*map(pl.col, group), state.list.len().alias("size"), pl.col("success").is_null()]
    gaps = (state - state.first().over(peers)).list.eval(pl.element().abs().fill_nan(float("inf")))
    close = gaps.list.max() <= pl.col("tolerance")
    return pl.when(close).then(pl.col(digest).first().over(peers)).otherwise(pl.col(digest))
