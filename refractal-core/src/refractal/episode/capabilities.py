"""What a scene can do, as `build` records it for `plan`. None of it is hashed."""

import inspect
import json
from typing import Any

from refractal.catalog.schema import Scene
from refractal.episode.adapter import BatchAdapter


def probe_capabilities(worlds: BatchAdapter, scene: Scene) -> dict[str, Any]:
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
    found = {
        **(probe(scene) if probe else {}),
        "reported": probe is not None,
        "action_names": list(worlds.action_spec.names),
        "primitives": sorted(
            name
            for name, member in members.items()
            if not name.startswith("_") and (callable(member) or member is True)
        ),
    }
    return dict(
        json.loads(json.dumps(found, allow_nan=False, default=lambda value: value.tolist()))
    )
