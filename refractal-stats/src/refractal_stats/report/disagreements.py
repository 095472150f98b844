"""The scenarios in which a candidate and the baseline differ most."""

import json
from typing import Any

import attrs
import numpy as np
import polars as pl

from refractal import Results
from refractal_stats.episodes.endings import UNCHANGED
from refractal_stats.episodes.grid import ABSENT, Grid
from refractal_stats.episodes.reading import UNPERTURBED, pair_key
from refractal_stats.wording import count, effect_on, exact, target_text

_COLUMNS = (
    "episode_id",
    "checkpoint_id",
    "scene_id",
    "task_id",
    "params",
    "perturbations",
    "seed",
    "success",
    "failure_reason",
    "steps",
)
# A longer number was drawn at random, and its last digits mean nothing.
_LONGEST_WRITTEN = 9


@attrs.frozen(kw_only=True)
class Side:
    """One episode, and its checkpoint's `successes` in all its `trials` of the scenario."""

    checkpoint: str
    episode_id: str
    success: bool
    steps: int
    ending: str
    successes: int
    trials: int


@attrs.frozen(kw_only=True)
class Disagreement:
    scene: str
    task: str
    params: str
    perturbations: str
    seed: int
    seeds: int
    sides: tuple[Side, Side]


def find(results: Results, grid: Grid, baseline: str, most: int) -> list[Disagreement]:
    """Among equal gaps, as many directions, tasks and perturbations as there is room for."""
    rivals = [name for name in grid.checkpoints if name != baseline]
    gap, way = pl.col("gap"), ("candidate", pl.col("gap").sign())
    turn = pl.int_range(pl.len())
    chosen = (
        pl.concat(_scenarios(grid, baseline, candidate) for candidate in rivals)
        .sort(
            -gap.abs(),
            -pl.col("seeds"),
            "candidate",
            pl.col("perturbations") != UNPERTURBED,
            "pair",
        )
        .with_columns(alike=turn.over(*way, "task_id", "perturbations"))
        .sort(-gap.abs(), "alike", maintain_order=True)
        .with_columns(turn=turn.over(*way))
        .sort(-gap.abs(), "turn", maintain_order=True)
        .head(most)
    )
    if chosen.is_empty():
        return []
    wanted = pair_key().is_in(chosen["pair"].implode())
    rows = results.episodes([pl.struct(*_COLUMNS, pair=pair_key()).filter(wanted).alias("row")])
    episodes = {(row["pair"], row["checkpoint_id"]): row for row in rows["row"]}
    found = []
    for each in chosen.iter_rows(named=True):
        first, second = (episodes[each["pair"], name] for name in (baseline, each["candidate"]))
        found.append(
            Disagreement(
                scene=first["scene_id"],
                task=first["task_id"],
                params=_assignments(json.loads(first["params"] or "{}")),
                perturbations=_effects(first["perturbations"] or UNPERTURBED),
                seed=first["seed"],
                seeds=each["seeds"],
                sides=(
                    _side(first, each["first"], each["first_trials"]),
                    _side(second, each["second"], each["second_trials"]),
                ),
            )
        )
    return found


def _scenarios(grid: Grid, baseline: str, candidate: str) -> pl.DataFrame:
    """Those with a gap, each with a pair that went the way of that gap."""
    counted = grid.compared(baseline, candidate)
    either = counted[baseline] | counted[candidate]
    slots = grid.select(either).slots("task_id", "scenario", "perturbations", "pair", "seed")
    slots = slots.with_columns(
        pl.Series(side, np.where(counted[name], grid.of_arm(name), ABSENT)[either]).replace(
            ABSENT, None
        )
        for side, name in (("first", baseline), ("second", candidate))
    )
    # A pair that ended as its twins did would credit their gap to the perturbation.
    likeness = grid.episodes.column("likeness").to_numpy()
    arms = [grid.checkpoints.index(name) for name in (baseline, candidate)]
    is_repeat = (likeness[grid.rows[arms][:, either]] == UNCHANGED).all(axis=0)
    first, second, scenario = pl.col("first"), pl.col("second"), ("task_id", "scenario")
    lead = second.sum() * first.count() - first.sum() * second.count()
    return (
        slots.with_columns(
            pl.col("first", "second").sum().over(scenario),
            pl.col("first", "second").count().over(scenario).name.suffix("_trials"),
            own=second - first,
            gap=(lead / (first.count() * second.count())).over(scenario),
            seeds=pl.len().over(scenario).cast(pl.Int64),
            candidate=pl.lit(candidate),
        )
        .filter(pl.col("own") * pl.col("gap") > 0, pl.Series(~is_repeat))
        .sort("seed")
        .unique(scenario, keep="first")
    )


def _side(row: dict[str, Any], successes: int, trials: int) -> Side:
    ending = "succeeded" if row["success"] else "failed"
    ending += f" ({row['failure_reason']})" * bool(row["failure_reason"])
    ending += "" if row["steps"] is None else f" after {count(row['steps'], 'step')}"
    return Side(
        checkpoint=row["checkpoint_id"],
        episode_id=row["episode_id"],
        success=row["success"],
        steps=row["steps"] or 0,
        ending=ending,
        successes=successes,
        trials=trials,
    )


def _assignments(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_short(value):.80}" for name, value in values.items())


def _short(value: Any) -> str:
    if isinstance(value, float):
        return exact(value) if len(exact(value)) <= _LONGEST_WRITTEN else f"{value:#.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _effects(perturbations: str) -> str:
    return "; ".join(
        effect_on(each["type"], target_text(each.get("target")))
        + (f" ({_assignments(each['args'])})" if each.get("args") else "")
        for each in json.loads(perturbations)
    )
