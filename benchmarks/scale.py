"""Resume, status and compare, as whole processes, on a large run: python benchmarks/scale.py

The starter is planned for 1,000 workers, with half of its episodes in the sweep. Their parts are
made up, with the plan's hashes and without actions, but for one scenario of each of three workers.
Those are really played. At 10 million episodes this needs 5 GB in the temporary folder.
"""

import argparse
import itertools
import multiprocessing
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from measuring import measure

if TYPE_CHECKING:
    import polars as pl

    from refractal import Worker
    from refractal.plan.model import Experiment, Plan

WORKERS, UNFINISHED = 1000, ("worker-0", "worker-500", "worker-999")


def make_plan(folder: Path, episodes: int, seeds: int) -> "Plan":
    from starter import editing

    import refractal

    refractal.init_catalog(catalog := folder / "catalog")
    with editing(catalog / "scenarios.yaml") as document:
        # Two checkpoints play a plain scenario in 2 tasks, and a swept one at 6 levels.
        for each, ways in zip(document["scenario_sets"], (2, 6), strict=True):
            for axis in each["params"].values():
                axis["samples"] = episodes // (4 * ways * seeds)
    with editing(catalog / "run.yaml") as document:
        document["run"]["seeds"] = seeds
    with editing(catalog / "hardware.yaml") as document:
        document["hardware_profiles"][0] |= {"cpu_cores": WORKERS, "memory_mb": 512 * WORKERS}
    for command in (("build", catalog), ("plan", catalog, "-o", folder / "plan.json")):
        subprocess.run(
            [sys.executable, "-m", "refractal", *command], check=True, stdout=subprocess.DEVNULL
        )
    return refractal.load_plan(folder / "plan.json")


def planned_rows(plan: "Plan") -> Iterator[tuple["Worker", "pl.DataFrame"]]:
    """For each assignment, what is known of its episodes before they run."""
    import polars as pl

    from refractal.catalog import identity
    from refractal.plan.work import Work

    experiment = plan.experiment
    arms = [(each.checkpoint.id, each.hash) for each in experiment.checkpoints]
    texts = {name: identity.checkpoint_text(name, digest) for name, digest in arms}
    repeats = pl.DataFrame(arms, ["checkpoint_id", "checkpoint_hash"], orient="row").join(
        pl.DataFrame({"seed": experiment.seed_range}), how="cross"
    )
    work = Work(plan)
    for (worker, task), assigned in itertools.groupby(work.scenarios(), lambda each: each[:2]):
        own = [work.columns(task, scenario) for _, _, scenario, _ in assigned]
        if worker.id in UNFINISHED and task == worker.assignments[-1].task:
            own.pop()
        if own:
            known = pl.DataFrame(own, schema_overrides={"perturbation_level": pl.Float64})
            rows = known.join(repeats, how="cross")
            keys = rows.select("scene_hash", "task_hash", "scenario_hash", "checkpoint_id", "seed")
            ids = [identity.episode_id(a, b, c, texts[n], seed) for a, b, c, n, seed in keys.rows()]
            yield worker, rows.with_columns(episode_id=pl.Series(ids), worker_id=pl.lit(worker.id))


def outcomes(experiment: "Experiment") -> list["pl.Expr"]:
    import polars as pl
    from compare import digest, mapping, receipts

    def uniform(column: str) -> pl.Expr:
        return pl.col(column).hash() / 2.0**64

    level, pair = pl.col("perturbation_level"), ("task_id", "scenario_hash", "seed")
    edge = 0.1 * (pl.col("checkpoint_id") != experiment.checkpoints[0].checkpoint.id)
    chance = (0.5 + 0.4 * uniform("unit_id") + edge) * level.fill_null(1).sqrt()
    success = uniform("episode_id") < chance
    now = pl.lit(int(time.time() * 1e6))
    return [
        pl.lit(1).alias("attempt"),
        success.alias("success"),
        pl.when(~success).then(pl.lit("timeout")).alias("failure_reason"),
        pl.lit(50).alias("steps"),
        digest(*pair).alias("start_digest"),
        digest("episode_id").alias("final_digest"),
        mapping(pl.Boolean, reached=chance > 0.3, lifted=success).alias("phase_outcomes"),
        mapping(pl.Float64, placed=1.0 * success, peak_height=chance).alias("metrics"),
        receipts(level).alias("receipts"),
        (now - (6e8 * uniform("episode_id")).cast(pl.Int64)).alias("started_at"),
        (0.01 * chance).alias("duration_sec"),
    ]


def write_results(folder: Path, episodes: int, seeds: int, part_rows: int) -> None:
    import polars as pl

    from refractal.results.rows import PART_COLUMNS
    from refractal.results.status import writer_of

    plan = make_plan(folder, episodes, seeds)
    assert len(plan.workers) == WORKERS
    (parts := folder / "results" / plan.plan_id / "parts").mkdir(parents=True)
    made_up = outcomes(plan.experiment)
    for worker, planned in planned_rows(plan):
        rows = planned.with_columns(made_up)
        rows = rows.select(
            (pl.col(name) if name in rows else pl.lit(None)).cast(kind).alias(name)
            for name, kind in PART_COLUMNS.items()
        )
        writer = writer_of(plan, worker)
        for part in rows.iter_slices(part_rows):
            part.write_parquet(parts / f"{writer}-{uuid.uuid4().hex}.parquet", statistics=False)


def measurements(folder: Path) -> Iterator[tuple[str, tuple[float, float, float]]]:
    results = folder / "results"
    run = ("run", folder / "plan.json", "-o", results)
    yield "run, one worker", measure(*run, "--worker", UNFINISHED[0])
    yield "run, all, and gather", measure(*run)
    for source in ("gathered", "parts"):
        for command in ("status", "compare"):
            yield f"{command}, {source}", measure(command, results)
        for gathered in results.glob("*/episodes.parquet"):
            gathered.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", nargs="*", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--part-rows", type=int, default=2500, help="the most in one part")
    arguments = parser.parse_args()
    print(
        f"{'episodes':>10} {'parts':>7}  {'command':<20} {'wall s':>7} {'CPU s':>7} {'peak MB':>8}"
    )
    for episodes in arguments.episodes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            # A child's peak memory starts at its parent's, so the parent must stay small.
            options = folder, episodes, arguments.seeds, arguments.part_rows
            writer = multiprocessing.Process(target=write_results, args=options)
            writer.start()
            writer.join()
            if writer.exitcode:
                sys.exit("the results could not be made")
            parts = len(list(folder.glob("results/*/parts/*.parquet")))
            for name, (wall, cpu, megabytes) in measurements(folder):
                cost = f"{wall:>7.1f} {cpu:>7.1f} {megabytes:>8,.0f}"
                print(f"{episodes:>10,} {parts:>7,}  {name:<20} {cost}", flush=True)


if __name__ == "__main__":
    main()
