"""Time `refractal compare`, as a whole process, on made-up results: python benchmarks/compare.py

Two checkpoints play 10 tasks with 2 seeds. Half of the episodes belong to a sweep and have
receipts, and every row has phases, metrics, five parameters and full-length digests.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from measuring import measure

if TYPE_CHECKING:
    import polars as pl

TASKS, SEEDS, CHECKPOINTS = 10, 2, ("old", "new")
LEVELS = (0.8, 0.6, 0.4, 0.2)


def perturbations(level: float) -> str:
    return json.dumps([{"args": {"factor": level}, "target": "grip", "type": "scale_actuator"}])


def digest(*columns: str) -> "pl.Expr":
    import polars as pl

    parts = (pl.struct(*columns).hash(n).cast(pl.String).str.zfill(20) for n in range(4))
    return pl.concat_str(parts).str.tail(64)


def mapping(kind: "type[pl.DataType]", **entries: "pl.Expr") -> "pl.Expr":
    import polars as pl

    pairs = (pl.struct(key=pl.lit(key), value=value) for key, value in entries.items())
    return pl.concat_list(pairs).cast(pl.Map(pl.String, kind))


def receipts(level: "pl.Expr") -> "pl.Expr":
    import polars as pl

    receipt = pl.struct(
        effect=pl.lit("scale_actuator"),
        target=pl.lit("grip"),
        event=pl.lit("start"),
        at_step=pl.lit(0, pl.Int64),
        fired_step=pl.lit(0, pl.Int64),
        status=pl.lit("fired"),
        reason=pl.lit(None, pl.String),
        before=pl.concat_list(-20.0, 20.0),
        after=pl.concat_list(-20 * level, 20 * level),
        digest_before=pl.lit(None, pl.String),
        digest_after=pl.lit(None, pl.String),
        steps_applied=pl.lit(None, pl.Int64),
        steps_changed=pl.lit(None, pl.Int64),
    )
    return pl.concat_list(receipt).list.head(level.is_not_null().cast(pl.Int64))


def write_results(folder: str, episodes: int) -> None:
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    scenarios = episodes // (TASKS * SEEDS * len(CHECKPOINTS))
    swept = scenarios // 2 // (len(LEVELS) + 1)
    units = scenarios - swept * len(LEVELS)
    names = ("cube.x", "cube.y", "cube.yaw", "cube.mass", "cube.friction")
    params = [json.dumps(dict(zip(names, row, strict=True))) for row in rng.random((units, 5))]
    ease = rng.normal(1, 1.5, units)
    worlds = pl.DataFrame(
        [
            (unit, params[unit], ease[unit], level, perturbations(level) if level else "[]")
            for unit in range(units)
            for level in ((None, *LEVELS) if unit < swept else (None,))
        ],
        schema=["unit", "params", "ease", "perturbation_level", "perturbations"],
        orient="row",
    )
    rows = (
        pl.DataFrame({"task_id": [f"task-{n}" for n in range(TASKS)]})
        .join(worlds, how="cross")
        .join(pl.DataFrame({"seed": range(SEEDS)}), how="cross")
        .join(pl.DataFrame({"checkpoint_id": CHECKPOINTS}), how="cross")
    )

    level, pair = pl.col("perturbation_level"), ("task_id", "unit", "perturbations", "seed")
    logit = pl.col("ease") + 0.2 * (pl.col("checkpoint_id") == "new") - 4 * (1 - level.fill_null(1))
    success = pl.col("success")

    rows = rows.with_columns(success=logit > pl.Series(rng.logistic(size=len(rows)))).with_columns(
        episode_id=digest(*pair, "checkpoint_id"),
        unit_id=digest("unit"),
        checkpoint_hash=digest("checkpoint_id"),
        scene_id=pl.lit("table"),
        scene_hash=pl.lit("5" * 64),
        task_hash=digest("task_id"),
        scenario_set=pl.when(pl.col("unit") < swept)
        .then(pl.lit("weak"))
        .otherwise(pl.lit("plain")),
        scenario_hash=digest("unit", "perturbations"),
        failure_reason=pl.when(~success).then(pl.lit("timeout")),
        start_digest=digest(*pair),
        final_digest=digest("checkpoint_id", *pair),
        phase_outcomes=mapping(pl.Boolean, reached=success | (logit > 0), lifted=success),
        metrics=mapping(pl.Float64, height=logit),
        receipts=receipts(level),
    )
    levels = [{"level": x, "value": str(x), "perturbations": perturbations(x)} for x in LEVELS]
    tasks = dict.fromkeys(rows["task_id"].unique(maintain_order=True), scenarios * SEEDS)
    sweep = {"scenario_set": "weak", "tasks": list(tasks), "neutral": 1.0, "levels": levels}
    manifest = {
        "format_version": 1,
        "plan_id": "0" * 64,
        "checkpoints": CHECKPOINTS,
        "tasks": tasks,
        "sweeps": [sweep | {"effect": "scale_actuator", "target": "grip", "argument": "factor"}],
    }
    Path(folder, "manifest.json").write_text(json.dumps(manifest))
    # In row groups of the size that a run gathers.
    rows.drop("unit", "ease").write_parquet(Path(folder, "episodes.parquet"), row_group_size=10_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"compare, median of {arguments.repeats} runs")
    print(f"{'episodes':>10} {'wall s':>7} {'CPU s':>7} {'peak MB':>8}")
    for episodes in arguments.episodes:
        with tempfile.TemporaryDirectory() as folder:
            # A child's peak memory starts at its parent's, so the parent must stay small.
            writer = multiprocessing.Process(target=write_results, args=(folder, episodes))
            writer.start()
            writer.join()
            runs = [measure("compare", folder) for _ in range(arguments.repeats)]
        wall, cpu, megabytes = map(statistics.median, zip(*runs, strict=True))
        print(f"{episodes:>10,} {wall:>7.2f} {cpu:>7.2f} {megabytes:>8,.0f}")


if __name__ == "__main__":
    main()
