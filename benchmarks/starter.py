"""Copies of the starter catalog, edited for a benchmark."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

import refractal


@contextmanager
def editing(path: Path) -> Iterator[Any]:
    document = YAML().load(path)
    yield document
    YAML().dump(document, path)


@contextmanager
def starter(scenarios: int, width: int = 1) -> Iterator[Path]:
    """Its unperturbed set alone: 8 episodes for each scenario."""
    with tempfile.TemporaryDirectory() as scratch:
        refractal.init_catalog(folder := Path(scratch, "catalog"))
        with editing(folder / "scenarios.yaml") as document:
            del document["scenario_sets"][1:]
            for axis in document["scenario_sets"][0]["params"].values():
                axis["samples"] = scenarios
        with editing(folder / "scenes.yaml") as document:
            document["scenes"][0]["resource_shape"][0]["envs_per_process"] = width
        yield folder


def planned(folder: Path, workers: int) -> Path:
    """Build and plan in other processes, since a child's peak memory starts at its parent's."""
    with editing(folder / "hardware.yaml") as document:
        document["hardware_profiles"][0]["max_workers"] = workers
    plan = folder / f"plan-{workers}.json"
    for arguments in (["build", folder], ["plan", folder, "-o", plan]):
        command = [sys.executable, "-m", "refractal", *arguments]
        subprocess.run(command, check=True, capture_output=True)
    return plan
