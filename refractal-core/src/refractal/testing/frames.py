"""What a lane showed, and how two such things are compared."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from refractal.api.observation import Floats, Observation, digest_observation
from refractal.api.simulator import StepReport

FLAGS = tuple(attrs.fields_dict(StepReport))


@attrs.frozen
class Frame:
    """A copy of what a lane showed. As in a run, one that has ended is not observed."""

    state: Floats
    observation: Observation
    report: StepReport


# How two frames differ, if by more than a tolerance.
View = Callable[[Frame, Frame, float], str | None]


def gap(first: Any, second: Any) -> float:
    """The largest difference between two vectors. NaN equals only NaN."""
    ours, theirs = np.asarray(first, float), np.asarray(second, float)
    if ours.shape != theirs.shape or (np.isnan(ours) != np.isnan(theirs)).any():
        return float("inf")
    differing = (ours != theirs) & ~np.isnan(ours)
    return float(np.abs(ours[differing] - theirs[differing]).max(initial=0))


def digest_of(value: Any) -> str:
    return digest_observation({"": value})


def fields_of(observation: Observation, prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in observation.items():
        is_group = isinstance(value, dict)
        found |= fields_of(value, f"{prefix}{name}.") if is_group else {f"{prefix}{name}": value}
    return found


def distance(first: Any, second: Any) -> float:
    """`gap`, for a field of any kind."""
    if all(np.asarray(each).dtype.kind in "biuf" for each in (first, second)):
        return gap(first, second)
    return 0.0 if np.array_equal(first, second) else float("inf")


def unlike(first: Observation, second: Observation, tolerance: float) -> str | None:
    """A field in which two observations differ by more than the engine's tolerance explains."""
    ours, theirs = fields_of(first), fields_of(second)
    for name in sorted(ours.keys() ^ theirs.keys()):
        return name
    for name, value in ours.items():
        one, other = np.asarray(value), np.asarray(theirs[name])
        if one.dtype.kind not in "biuf":
            alike = not distance(one, other)
        elif not tolerance or one.shape != other.shape:
            alike = digest_of(one) == digest_of(other)
        elif name == "states" or one.ndim < 2:
            alike = gap(one, other) <= tolerance
        else:  # a state that moves within the tolerance moves the edges in an image
            alike = bool(np.mean(np.abs(one.astype(float) - other) > tolerance) < 0.02)
        if not alike:
            return name
    return None


def in_state(first: Frame, second: Frame, tolerance: float) -> str | None:
    if (size := gap(first.state, second.state)) > tolerance:
        return f"the state differs by {size:.3g}"
    for flag in FLAGS:
        if (said := getattr(first.report, flag)) != getattr(second.report, flag):
            return f"{flag} is {said} and not {not said}"
    return None


def in_sight(first: Frame, second: Frame, tolerance: float) -> str | None:
    field = unlike(first.observation, second.observation, tolerance)
    return f"{field} differs" if field else None


VIEWS = (in_state, in_sight)


def agrees(found: Floats, wanted: Floats) -> bool:
    """To single precision, in which some engines keep these."""
    if found.shape != wanted.shape:
        return False
    return found.tolist() == wanted.tolist() or np.allclose(found, wanted, 1e-5, 1e-7)


def shown(values: Floats) -> str:
    return str([float(f"{value:.6g}") for value in values]) if len(values) else "None"
