"""Checking an effect's arguments and its target."""

import math
from collections.abc import Mapping
from typing import Any

from refractal.episode.effect import Capabilities
from refractal.errors import RefractalError, did_you_mean


def number(name: str, value: Any, low: float | None = None, high: float | None = None) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise RefractalError(f"{name} must be a number, not {value!r}")
    if low is not None and value < low:
        raise RefractalError(f"{name} must be {low} or more, not {value}")
    if high is not None and value > high:
        raise RefractalError(f"{name} must be {high} or less, not {value}")
    return float(value)


def count(name: str, value: Any, low: int = 0) -> int:
    if not number(name, value, low).is_integer():
        raise RefractalError(f"{name} must be a whole number, not {value}")
    return int(value)


def vector(name: str, value: Any, *sizes: int) -> list[float]:
    if not isinstance(value, list | tuple) or len(value) not in sizes:
        wanted = " or ".join(map(str, sizes))
        raise RefractalError(f"{name} must be a list of {wanted} numbers, not {value!r}")
    return [number(f"each of {name}", entry) for entry in value]


def facts_of(capabilities: Capabilities, section: str, noun: str, name: str) -> Mapping[str, Any]:
    """What was recorded of a named thing; nothing, if the probe does not report its kind."""
    if section not in capabilities:
        return {}
    if name not in capabilities[section]:
        raise RefractalError(
            f"the scene has no {noun} {name}{did_you_mean(name, capabilities[section])}"
        )
    return dict(capabilities[section][name])
