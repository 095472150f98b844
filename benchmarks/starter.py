"""Copies of the starter catalog, edited for a benchmark."""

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
