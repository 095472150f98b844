"""One worker's peak memory, by the episodes that it plays: python benchmarks/memory.py

It is `refractal run --worker`, as a cluster starts it, in one process. Episodes have 5 steps.
"""

import json

from measuring import measure
from slider import IDLE, slider


def main() -> None:
    print("one worker")
    print("  episodes   CPU s  peak MB")
    for episodes in (10_000, 100_000):
        with slider(IDLE, scenarios=episodes // 4, steps=5) as plan:
            (worker,) = json.loads(plan.read_text())["workers"]
            _, cpu, megabytes = measure("run", plan, "--worker", worker["id"], "--jobs", "1")
        print(f"{episodes:>10,} {cpu:>7.1f} {megabytes:>8,.0f}")


if __name__ == "__main__":
    main()
