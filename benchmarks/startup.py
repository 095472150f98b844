"""`refractal --help` against importing click, as whole processes: python benchmarks/startup.py"""

import os
import statistics
import sys
import tempfile
from importlib import metadata

from measuring import cost_of

REPEATS = 21
COMMANDS = {"import click": ["-c", "import click"], "--help": ["-m", "refractal", "--help"]}


def main() -> None:
    runs = {name: [] for name in COMMANDS}
    # Both get the bytecode that an install has, which a checkout may lack.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as os.environ["PYTHONPYCACHEPREFIX"]:
        for _ in range(REPEATS):
            for name, arguments in COMMANDS.items():
                runs[name].append(cost_of([sys.executable, *arguments]))
    plugins = ", ".join(sorted(metadata.entry_points(group="refractal").names))
    print(f"start-up, median of {REPEATS} runs, with the plugins {plugins}")
    print(f"{'':>12}  wall s   CPU s")
    for name, own in runs.items():
        wall, cpu, _ = map(statistics.median, zip(*own, strict=True))
        print(f"{name:>12} {wall:>7.3f} {cpu:>7.3f}")


if __name__ == "__main__":
    main()
