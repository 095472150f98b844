"""Asking the policy, and playing its chunks: the action of every live lane on each step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refractal.api.observation import Floats, Indices
from refractal.api.policy import Episode, as_array
from refractal.errors import FAULTS, RefractalError
from refractal.loop.asking import lift_policy
from refractal.loop.lanes import Lanes
from refractal.loop.observing import Observer
from refractal.loop.trial import Setup

NOT_FINITE = "the action is not finite"


class Actor:
    """After `decide`, `actions` is what to apply and `observe` which lanes are asked next."""

    def __init__(self, setup: Setup, size: int, lanes: Lanes, observer: Observer) -> None:
        self._chunk_steps, self._shape = setup.interface.chunk_steps, (size,)
        self._lanes, self._observer = lanes, observer
        self.actions = np.zeros((lanes.width, *self._shape))
        self.policy = lift_policy(setup.policy, lanes, self.actions)
        self.observe = lanes.live
        # Until a policy returns a chunk there is no queue, and every lane is asked on every step.
        self._queue: Floats | None = None
        self._queued_at = np.zeros(lanes.width, np.intp)
        self._empty_at = np.zeros(lanes.width, np.intp)
        self._flat = self.actions.reshape(-1)
        self._is_small = self._flat.size <= 64

    def begin(self, lanes: Indices, episodes: Sequence[Episode]) -> None:
        self._empty_at[lanes] = 0
        self.policy.begin(lanes, episodes)

    def decide(self) -> None:
        lanes, observer = self._lanes, self._observer
        asking, signals = lanes.indices, observer.signals
        if self._queue is not None:
            if signals.lanes:
                queued = lanes.live & (self._empty_at > lanes.tick)
                observer.watch(np.flatnonzero(signals.watched & queued))
                asking = lanes.indices
            asking = asking[self._empty_at[asking] <= lanes.tick]
        if len(asking) and len((frames := observer.observe(asking)).lanes):
            may_reword = observer.scene_instructs or bool(signals.lanes)
            for asked, answers in self.policy.ask(frames, may_reword):
                self._accept(asked, answers)
        if self._queue is not None:
            playing = np.flatnonzero(lanes.live & (self._empty_at > lanes.tick))
            self.actions[playing] = self._queue[playing, lanes.tick - self._queued_at[playing]]
            self.observe = lanes.live & (signals.watched | (self._empty_at <= lanes.tick + 1))
        # For a few numbers, their sum is quicker than NumPy's search.
        flat = self._flat
        if not (math.isfinite(sum(flat.tolist())) if self._is_small else np.isfinite(flat).all()):
            for lane in np.flatnonzero(~np.isfinite(self.actions).all(axis=1)).tolist():
                lanes.end(lane, "invalid_action", NOT_FINITE)
                self.actions[lane] = 0

    def _accept(self, asking: Indices, answers: Any) -> None:
        """Take one action or one chunk for each lane; anything else is the policy's failure."""
        array = as_array(answers)
        outer = (*array.shape[:1], *array.shape[-1:])
        if array.dtype.kind in "fiub" and outer == (len(asking), *self._shape):
            if array.ndim == 2:
                self.actions[asking] = array
                return
            if array.ndim == 3 and array.shape[1]:
                self._enqueue(asking, array[:, : self._chunk_steps])
                return
        if len(asking) > 1 and isinstance(answers, list | tuple) and len(answers) == len(asking):
            for row, answer in enumerate(answers):  # chunks of unequal length, or one bad answer
                self._accept(asking[row : row + 1], [answer])
            return
        if array.shape == (1,) and isinstance(array[0], FAULTS):
            self._lanes.fail_all("policy", array[0], asking)
        if len(asking) > 1:  # no one episode's failure; the last try of each is made alone
            fault = RefractalError(self.policy.misshapen(answers, len(asking)))
            self._lanes.fail_all("policy", fault, asking)
        for lane in asking.tolist():
            self._lanes.end(lane, "invalid_action", self.policy.misshapen(answers, len(asking)))

    def _enqueue(self, lanes: Indices, chunks: Floats) -> None:
        length = chunks.shape[1]
        if self._queue is None or self._queue.shape[1] < length:
            grown = np.zeros((self._lanes.width, length, *self._shape))
            if self._queue is not None:
                grown[:, : self._queue.shape[1]] = self._queue
            self._queue = grown
        self._queue[lanes, :length] = chunks
        self._queued_at[lanes] = self._lanes.tick
        self._empty_at[lanes] = self._lanes.tick + length
