"""The cost of a command, as a whole process."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path


def measure(*arguments: str | Path) -> tuple[float, float, float]:
    return cost_of([sys.executable, "-m", "refractal", *arguments])


def cost_of(command: Sequence[str | Path]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak resident megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited with {process.returncode}")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes(usage)


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
