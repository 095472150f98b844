"""What a scene can do, as `build` records it for `plan`. None of it is hashed."""

import inspect
import json
from collections.abc import Iterable
from typing import Any

from refractal.catalog.scenarios import variants
from refractal.catalog.schema import Perturbation, Scene
from refractal.episode.adapter import BatchAdapter
from refractal.episode.benchmarks import BenchmarkAdapter
from refractal.errors import FAULTS, describe


def probe_capabilities(
    worlds: BatchAdapter, scene: Scene, perturbations: Iterable[Perturbation] = ()
) -> dict[str, Any]:
    """Ask a world that has been reset. `reported` says whether it has `scene_capabilities`."""
    world = worlds.lane(0)
    probe = getattr(world, "scene_capabilities", None) or getattr(
        worlds, "scene_capabilities", None
    )
    # Looked up statically, so that no property runs. A wrapper lends those of its benchmark.
    inner = getattr(world, "benchmark", None)
    members = {
        name: inspect.getattr_static(world, name, inspect.getattr_static(inner, name, None))
        for name in dir(world)
    }
    found: dict[str, Any] = {
        **(probe(scene) if probe else {}),
        "reported": probe is not None,
        # Locks without this lack the unnamed things, geoms and limits that targets can now be.
        "complete": True,
        "action_names": list(worlds.action_spec.names),
        "primitives": sorted(
            name
            for name, member in members.items()
            if not name.startswith("_") and (callable(member) or member is True)
        ),
    }
    if isinstance(world, BenchmarkAdapter) and "cameras" not in found:
        found["cameras"] = {name: {"rendered": True} for name in world.observe()["images"]}
    if "alternative" in found["primitives"] and "alternatives" not in found:
        found["tried_alternatives"] = _try_alternatives(world, perturbations)
    return dict(
        json.loads(json.dumps(found, allow_nan=False, default=lambda value: value.tolist()))
    )


def _try_alternatives(
    world: Any, perturbations: Iterable[Perturbation]
) -> dict[str, dict[str, str | None]]:
    """For an adapter that lists none: each that the catalog asks for, and why it fails if so."""
    tried: dict[str, dict[str, str | None]] = {}
    for each in perturbations:
        for (one,) in (v.perturbations for v in variants((each,)) if v.perturbations):
            if {"kind", "name"} <= one.args.keys():
                kind, name = str(one.args["kind"]), str(one.args["name"])
                try:
                    fault = "it returned None" if world.alternative(kind, name) is None else None
                except FAULTS as error:
                    fault = describe(error)
                tried.setdefault(kind, {})[name] = fault
    return tried
