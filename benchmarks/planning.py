"""Time `refractal plan`, as a whole process, on the starter: python benchmarks/planning.py"""

import statistics
import subprocess
import sys

from measuring import measure
from starter import starter

REPEATS = 3


def main() -> None:
    print(f"plan, median of {REPEATS} runs")
    print("  episodes  scenarios  wall s   CPU s  peak MB  file MB")
    for episodes in (100_000, 1_000_000):
        with starter(episodes // 8) as folder:
            command, output = [sys.executable, "-m", "refractal"], folder / "plan.json"
            subprocess.run([*command, "build", folder], check=True, capture_output=True)
            runs = [measure("plan", folder, "-o", output) for _ in range(REPEATS)]
            size = output.stat().st_size / 2**20
        wall, cpu, megabytes = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{episodes:>10,} {episodes // 8:>10,} {wall:>7.2f} {cpu:>7.2f} {megabytes:>8,.0f}"
            f" {size:>8.1f}"
        )


if __name__ == "__main__":
    main()
