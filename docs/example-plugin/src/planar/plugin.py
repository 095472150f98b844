"""The hooks. Every command loads this module, so it does not import Pymunk."""

import shutil
from pathlib import Path

from refractal import Declaration, hookimpl


@hookimpl
def refractal_engines() -> list[Declaration]:
    summary = "Bodies that slide on a table."
    return [Declaration("planar", "planar.table:Table", summary, needs=("pymunk",))]


@hookimpl
def refractal_effects() -> list[Declaration]:
    keys = ("kg",)
    target = "planar.parts:AddLoad"
    return [Declaration("add_load", target, "Load a body.", arguments=keys, required=keys)]


@hookimpl
def refractal_generators() -> list[Declaration]:
    return [Declaration("diagonal", "planar.parts:diagonal", "All parameters rise together.")]


@hookimpl
def refractal_predicates() -> list[Declaration]:
    keys = ("body", "x")
    target = "planar.parts:past"
    return [Declaration("past", target, "A body is past a line.", arguments=keys, required=keys)]


@hookimpl
def refractal_extractors() -> list[Declaration]:
    return [Declaration("distance", "planar.parts:Distance", "How far a body has travelled.")]


@hookimpl
def refractal_backends() -> list[Declaration]:
    return [Declaration("shortest-first", "planar.parts:shortest_first", "One worker at a time.")]


@hookimpl
def refractal_templates() -> list[Declaration]:
    return [Declaration("planar", "planar.plugin:write_starter", "A disc pushes a box.")]


def write_starter(folder: Path) -> None:
    unwanted = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        Path(__file__).with_name("starter"), folder, ignore=unwanted, dirs_exist_ok=True
    )
