"""The five suites, read from LIBERO's files. Its own `benchmark` module would import torch."""

import hashlib
import io
import pickle
import re
import runpy
import zipfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refractal import Floats, RefractalError, did_you_mean
from refractal_libero.installation import libero_folder

# The budgets of vla-eval and openpi, which do not count the settling steps.
MAX_STEPS = {
    "libero_spatial": 220,
    "libero_object": 280,
    "libero_goal": 300,
    "libero_10": 520,
    "libero_90": 400,
}


class Task(NamedTuple):
    """With the fields of LIBERO's own record, since vla-eval's class reads and reports them."""

    name: str
    language: str
    problem: str
    problem_folder: str
    bddl_file: str
    init_states_file: str


@cache
def tasks_of(suite: str) -> tuple[Task, ...]:
    """In the order of their `task_id`."""
    if suite not in MAX_STEPS:
        raise RefractalError(f"LIBERO has no suite {suite}{did_you_mean(suite, MAX_STEPS)}")
    listing = runpy.run_path(str(libero_folder() / "benchmark" / "libero_suite_task_map.py"))
    return tuple(
        Task(name, _instruction(name), "Libero", suite, f"{name}.bddl", f"{name}.pruned_init")
        for name in listing["libero_task_map"][suite]
    )


def _instruction(name: str) -> str:
    # Policies were trained on this text. The one inside the BDDL file often differs.
    return re.sub(r"^[A-Z_]+SCENE\d+_", "", name).replace("_", " ")


def bddl_path(task: Task) -> Path:
    return libero_folder() / "bddl_files" / task.problem_folder / task.bddl_file


@cache
def start_states(task: Task) -> Floats:
    """One row for each start: the time, `qpos` and `qvel`."""
    path = libero_folder() / "init_files" / task.problem_folder / task.init_states_file
    return read_states(path)


def read_states(path: Path) -> Floats:
    try:
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
            states = np.array(_ArraysOnly(io.BytesIO(archive.read(name))).load(), np.float64)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise RefractalError(f"{path}: not a file of start states ({error})") from error
    states.flags.writeable = False
    return states


class _ArraysOnly(pickle.Unpickler):
    """A pickle can run any code that it may name."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy.core.multiarray", "_reconstruct"):
            return np.empty(0).__reduce__()[0]  # NumPy 2 keeps it elsewhere
        if (module, name) in (("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def definition(task: Task) -> dict[str, str]:
    problem = bddl_path(task).read_text(encoding="utf-8").encode()
    return {
        "name": task.name,
        "bddl": hashlib.sha256(problem).hexdigest(),
        "start_states": hashlib.sha256(start_states(task).astype("<f8").tobytes()).hexdigest(),
    }
