"""One worker's peak memory, by the episodes that it plays: python benchmarks/memory.py

Episodes have 5 steps. A local run gives the worker a process of its own. On a cluster it is all of
`refractal run --worker`, which also counts its results as it goes and at the end.
"""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measuring import measure, megabytes
from slider import IDLE, slider

import refractal


def local_worker(plan: Path) -> float:
    with tempfile.TemporaryDirectory() as results:
        refractal.run_plan(plan, results, jobs=2)
    return megabytes(resource.getrusage(resource.RUSAGE_CHILDREN))


def main() -> None:
    print("peak MB of one worker")
    print("  episodes  its process  run --worker")
    for episodes in (10_000, 100_000):
        with (
            slider(IDLE, scenarios=episodes // 4, steps=5) as plan,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh,
        ):
            alone = fresh.submit(local_worker, plan).result()
            *_, whole = measure("run", plan, "--worker", "0", "--jobs", "1")
        print(f"{episodes:>10,} {alone:>12,.0f} {whole:>13,.0f}")


if __name__ == "__main__":
    main()
