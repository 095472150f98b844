"""Addressing the fields of an observation, and digesting it."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from refractal.episode.adapter import Observation

ARRAYS = ("states", "images")
FIELDS = (*ARRAYS, "task_description")

Path = tuple[str, ...]


def parse_target(target: str) -> tuple[str, str | None]:
    """A field, and within `images` one camera. A name that is no field is a camera's."""
    if target in FIELDS:
        return target, None
    return "images", target.removeprefix("images.")


def paths_of(target: str, observation: Observation) -> list[Path]:
    """The values that a target names, of those that this observation has."""
    field, camera = parse_target(target)
    if field != "images":
        return [(field,)] if field in observation else []
    return [(field, name) for name in observation.get(field, ()) if camera in (None, name)]


def value_at(observation: Observation, path: Path) -> Any:
    """A copy, which the caller may edit or keep."""
    value = observation[path[0]] if len(path) == 1 else observation[path[0]][path[1]]
    return value if isinstance(value, str) else np.array(value)


def with_value(observation: Observation, path: Path, value: Any) -> Observation:
    key, *rest = path
    return {**observation, key: with_value(observation[key], tuple(rest), value) if rest else value}


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _leaves(value[key], f"{name}.{key}" if name else key)
    else:
        yield name, value


def digest_observation(observation: Observation) -> str:
    """SHA-256 over the fields by name: for each, a line of name, type and size, then its bytes."""
    hasher = hashlib.sha256()
    for name, value in _leaves(observation, ""):
        if isinstance(value, str):
            content = value.encode()
            hasher.update(f"{name} text {len(content)}\n".encode() + content)
        else:
            array = np.asarray(value)
            hasher.update(f"{name} {array.dtype.name} {list(array.shape)}\n".encode())
            hasher.update(array.tobytes())
    return hasher.hexdigest()
