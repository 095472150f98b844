"""An adapter of either form, driven a call at a time, and what it showed."""

import copy
import random
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from refractal.api.observation import Floats, Observation, digest_observation, unstack
from refractal.api.simulator import BatchAdapter, BatchReport, Start, StepReport
from refractal.api.world import World
from refractal.errors import RefractalError, describe
from refractal.loop.lift import Lifted, world_of

FLAGS = tuple(attrs.fields_dict(StepReport))


class Broken(Exception):
    """A rule was broken; the argument says what was seen."""


def seen_in(error: BaseException) -> str:
    if isinstance(error, Broken):
        return str(error)
    return f"it {'refused:' if isinstance(error, RefractalError) else 'raised'} {describe(error)}"


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Pinned for every rule but one, so that drawing from them breaks only that rule."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


@attrs.frozen
class Frame:
    """A copy of what a lane showed. As in a run, one that has ended is not observed."""

    state: Floats
    observation: Observation
    report: StepReport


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


class Rig:
    """`ambient` seeds the global generators for each call.

    `litter` fills an action's array after its step, as the loop reuses its own.
    """

    def __init__(self, worlds: BatchAdapter, ambient: int = 0) -> None:
        self.worlds = worlds
        # Single adapters are called directly, so that the kit sees what each returns or raises.
        self.adapters = worlds.adapters if isinstance(worlds, Lifted) else ()
        self.ambient, self.litter = ambient, 0.123
        self.reports: dict[int, StepReport] = {}

    @property
    def over(self) -> set[int]:
        """The lanes that have ended or diverged, which are not stepped again."""
        return {
            lane
            for lane, last in self.reports.items()
            if last.terminated or last.truncated or last.diverged
        }

    def world(self, lane: int = 0) -> World:
        return world_of(self.worlds, lane)

    def reset(self, starts: Mapping[int, Start]) -> None:
        fresh = [
            attrs.evolve(each, rng=copy.deepcopy(each.rng), params=copy.deepcopy(each.params))
            for each in starts.values()
        ]
        with global_seed(self.ambient):
            if self.adapters:
                for lane, start in zip(starts, fresh, strict=True):
                    self.adapters[lane].reset(start)
            else:
                self.worlds.reset_batch(np.array([*starts], np.intp), fresh)
        self.reports |= dict.fromkeys(starts, StepReport(success=False))

    def step(self, actions: Mapping[int, Floats], observed: Collection[int]) -> None:
        batch = np.zeros((self.worlds.width, self.worlds.action_spec.size))
        lanes, everyone = sorted(actions.keys() - self.over), np.arange(self.worlds.width)
        for lane in lanes:
            batch[lane] = actions[lane]
        with global_seed(self.ambient):
            if self.adapters:
                for lane in lanes:
                    self.reports[lane] = _single(
                        self.adapters[lane].step(batch[lane], lane in observed)
                    )
            elif lanes:
                live = np.isin(everyone, lanes)
                report = self.worlds.step_batch(batch, live, live & np.isin(everyone, [*observed]))
                self.reports |= {lane: _row(report, lane, len(live)) for lane in lanes}
        batch[:] = self.litter

    def observe(self, lane: int = 0) -> Observation:
        """The adapter's own arrays."""
        with global_seed(self.ambient):
            if self.adapters:
                found: Observation = self.adapters[lane].observe()
            else:
                found = self.worlds.observe_batch(np.array([lane], np.intp))
        if not isinstance(found, dict):
            raise Broken(f"the observation is of the type {type(found).__name__}, and no dict")
        return found if self.adapters else dict(unstack(found, 0))

    def state(self, lane: int = 0) -> Floats:
        return np.array(self.worlds.state_batch(np.array([lane], np.intp))[0], float)

    def frame(self, lane: int = 0) -> Frame:
        state, seen = self.state(lane), {} if lane in self.over else self.observe(lane)
        return Frame(state, copy.deepcopy(seen), self.reports[lane])


def _single(report: Any) -> StepReport:
    if not isinstance(report, StepReport | None):
        raise Broken(f"step returned a {type(report).__name__}, and not None or a StepReport")
    report = report or StepReport()
    return StepReport(**{name: bool(getattr(report, name)) for name in FLAGS})


def _row(report: Any, lane: int, width: int) -> StepReport:
    if not isinstance(report, BatchReport | None):
        kind = type(report).__name__
        raise Broken(f"step_batch returned a {kind}, and not None or a BatchReport")
    report, flags = report or BatchReport(), {}
    if lane in report.errors:
        raise report.errors[lane]
    for name in FLAGS:
        if (mask := getattr(report, name)) is not None and np.shape(mask) != (width,):
            raise Broken(f"the report's {name} has the shape {np.shape(mask)}, not ({width},)")
        flags[name] = mask is not None and bool(mask[lane])
    return StepReport(**flags)
