"""An adapter of either form, driven a call at a time, and what it showed."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from refractal.episode.adapter import BatchAdapter, Floats, Observation, Start
from refractal.episode.fields import digest_observation
from refractal.episode.lifting import Lifted, unstack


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
    """A copy of what a lane showed."""

    state: Floats
    observation: Observation


def gap(first: Any, second: Any) -> float:
    """The largest difference between two vectors. NaN equals only NaN."""
    ours, theirs = np.asarray(first, float), np.asarray(second, float)
    if ours.shape != theirs.shape or (np.isnan(ours) != np.isnan(theirs)).any():
        return float("inf")
    differing = (ours != theirs) & ~np.isnan(ours)
    return float(np.abs(ours[differing] - theirs[differing]).max(initial=0))


def unlike(first: Observation, second: Observation, tolerance: float) -> str | None:
    """A field in which two observations differ by more than the engine's tolerance explains."""
    fields = [("states", first["states"], second["states"], tolerance)]
    for camera, image in first.get("images", {}).items():
        fields.append((f"images.{camera}", image, second["images"][camera], 0))
    for name, ours, theirs, allowed in fields:
        if digest_observation({name: ours}) == digest_observation({name: theirs}):
            continue
        # A state that moves within the tolerance moves the edges in an image.
        blurred = tolerance and not allowed and np.mean(np.asarray(ours) != theirs) < 0.02
        if not (blurred or (allowed and gap(ours, theirs) <= allowed)):
            return name
    return None


class Rig:
    """`over` has the lanes that have terminated or diverged, which are not stepped again."""

    def __init__(self, worlds: BatchAdapter) -> None:
        self.worlds, self.is_lifted = worlds, isinstance(worlds, Lifted)
        self.over: dict[int, str] = {}
        self._begun: set[int] = set()

    def world(self, lane: int = 0) -> Any:
        return self.worlds.lane(lane)

    def reset(self, start: Start, lane: int = 0) -> None:
        fresh = attrs.evolve(
            start, rng=copy.deepcopy(start.rng), params=copy.deepcopy(start.params)
        )
        if self.is_lifted:
            self.world(lane).reset(fresh)
        else:
            self.worlds.reset_batch(np.array([lane], np.intp), [fresh])
        self.over.pop(lane, None)
        self._begun.add(lane)

    def step(self, actions: Mapping[int, Floats], observe: bool = True) -> None:
        """The arrays are spoilt afterwards, as the loop reuses its own."""
        batch = np.zeros((self.worlds.width, self.worlds.action_spec.size))
        live = np.zeros(self.worlds.width, bool)
        for lane in self._begun - self.over.keys():
            live[lane], batch[lane] = True, actions.get(lane, 0)
        reports: list[tuple[list[int], Any, Any]] = []
        if self.is_lifted:
            for lane in np.flatnonzero(live).tolist():
                reports.append(([lane], self.world(lane).step(batch[lane], observe), ...))
        elif live.any():
            report = self.worlds.step_batch(batch, live, live & observe)
            reports.append((np.flatnonzero(live).tolist(), report, live))
            for error in report.errors.values() if report else ():
                raise error
        for lanes, report, rows in reports:
            for cause in ("terminated", "diverged") if report else ():
                if (flags := getattr(report, cause)) is not None:
                    ended = np.atleast_1d(np.asarray(flags)[rows]).tolist()
                    self.over |= {
                        lane: cause for lane, hit in zip(lanes, ended, strict=True) if hit
                    }
        batch[:] = 0.123

    def observe(self, lane: int = 0) -> Observation:
        """The adapter's own arrays."""
        if self.is_lifted:
            return dict(self.world(lane).observe())
        return dict(unstack(self.worlds.observe_batch(np.array([lane], np.intp)), 0))

    def state(self, lane: int = 0) -> Floats:
        return np.array(self.worlds.state_batch(np.array([lane], np.intp))[0], float)

    def frame(self, lane: int = 0) -> Frame:
        return Frame(self.state(lane), copy.deepcopy(self.observe(lane)))
