"""Asking the policy, and playing its chunks: the action of every live lane on each step."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refractal.api.observation import Floats, Indices
from refractal.api.policy import Episode, Episodes, Hosted, Kept
from refractal.errors import FAULTS, RefractalError
from refractal.loop.lanes import Lanes
from refractal.loop.lift import unstack
from refractal.loop.observing import Observer
from refractal.loop.trial import Setup

NOT_FINITE = "the action is not finite"


class Actor:
    """After `decide`, `actions` is what to apply and `observe` which lanes are asked next."""

    def __init__(self, setup: Setup, size: int, lanes: Lanes, observer: Observer) -> None:
        self._policy = policy = setup.policy
        self._chunk_steps, self._shape = setup.interface.chunk_steps, (size,)
        self._lanes, self._observer = lanes, observer
        self._batched = not hasattr(policy, "act") or (
            lanes.width > 1 and hasattr(policy, "act_batch")
        )
        self._episodes: list[Any] = [None] * lanes.width
        self.actions = np.zeros((lanes.width, *self._shape))
        self._flat = self.actions.reshape(-1)
        self.observe = lanes.live
        # Until a policy returns a chunk there is no queue, and every lane is asked on every step.
        self._queue: Floats | None = None
        self._queued_at = np.zeros(lanes.width, np.intp)
        self._empty_at = np.zeros(lanes.width, np.intp)
        self._kept = policy if isinstance(policy, Kept) else None
        if self._kept:
            self._kept.drop()

    def at_once(self) -> int | None:
        return self._policy.at_once if isinstance(self._policy, Hosted | Kept) else None

    def begin(self, lanes: Indices, episodes: Sequence[Episode]) -> None:
        self._empty_at[lanes] = 0
        for lane, episode in zip(lanes.tolist(), episodes, strict=True):
            self._episodes[lane] = episode
        if self._kept:
            self._kept.begin()

    def end(self, lanes: Iterable[int]) -> dict[int, BaseException]:
        """The lanes whose episodes must not count, with the cause."""
        faults: dict[int, BaseException] = {}
        if self._kept:
            self._kept.check()
            for lane in lanes:
                try:
                    self._kept.end(self._episodes[lane])
                except FAULTS as error:
                    faults[lane] = error
        return faults

    def decide(self) -> None:
        lanes, observer = self._lanes, self._observer
        asking = lanes.indices
        if self._queue is not None:
            if observer.signals:
                observer.watch(np.flatnonzero(observer.watching() & (self._empty_at > lanes.tick)))
                asking = lanes.indices
            asking = asking[self._empty_at[asking] <= lanes.tick]
        if len(asking):
            (self._ask_together if self._batched else self._ask_each)(asking)
        if self._queue is not None:
            playing = np.flatnonzero(lanes.live & (self._empty_at > lanes.tick))
            self.actions[playing] = self._queue[playing, lanes.tick - self._queued_at[playing]]
            self.observe = lanes.live & (self._empty_at <= lanes.tick + 1)
            if observer.signals:
                self.observe |= observer.watching()
        # Where each lane costs Python anyway, its sum is quicker than NumPy's search.
        flat = self._flat
        if not (np.isfinite(flat).all() if self._batched else math.isfinite(sum(flat.tolist()))):
            for lane in np.flatnonzero(~np.isfinite(self.actions).all(axis=1)).tolist():
                lanes.end(lane, "invalid_action", NOT_FINITE)
                self.actions[lane] = 0

    def _ask_each(self, asking: Indices) -> None:
        lanes, observer = self._lanes, self._observer
        batch = None
        if not observer.views:
            asking, batch = observer.together(asking)
        for row, lane in enumerate(asking.tolist()):
            observation = observer.one(lane) if batch is None else unstack(batch, row)
            if observation is None:
                continue
            episode = self._episodes[lane]
            episode.step = lanes.tick - lanes.began.item(lane)
            episode.instruction = observation["task_description"]
            try:
                answer = self._policy.act(observation, episode)
            except FAULTS as error:
                lanes.fail(lane, "policy", error)
                continue
            action = answer if type(answer) is np.ndarray else as_array(answer)
            if action.shape == self._shape and action.dtype.kind == "f":
                self.actions[lane] = action
            else:
                self._accept(asking[row : row + 1], [answer])

    def _ask_together(self, asking: Indices) -> None:
        lanes = self._lanes
        asking, batch = self._observer.together(asking)
        if not len(asking):
            return
        if self._observer.scene_instructs:
            for lane, text in zip(asking.tolist(), batch["task_description"], strict=True):
                self._episodes[lane].instruction = text
        elif signals := self._observer.signals:
            for row in np.flatnonzero(np.isin(asking, list(signals))).tolist():
                self._episodes[asking[row]].instruction = batch["task_description"][row]
        episodes = Episodes(self._episodes, asking.copy(), lanes.tick - lanes.began[asking])
        try:
            answers = self._policy.act_batch(batch, episodes)
        except FAULTS as error:
            lanes.fail_all("policy", error, asking)
        else:
            self._accept(asking, answers)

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
            fault = RefractalError(self._misshapen(answers, array, len(asking)))
            self._lanes.fail_all("policy", fault, asking)
        for lane in asking.tolist():
            self._lanes.end(lane, "invalid_action", self._misshapen(answers, array, len(asking)))

    def _misshapen(self, answers: Any, array: Any, count: int) -> str:
        size = self._shape[0]
        if self._batched:
            method, wanted = "act_batch", f"({count}, {size}) or ({count}, steps, {size})"
        else:
            method, wanted = "act", f"({size},), or (steps, {size}) for a chunk"
            answers, array = answers[0], array[0] if array.ndim else array
        numeric = np.asarray(array).dtype.kind in "fiub"
        got = f"an action of shape {np.shape(array)}" if numeric else f"{answers!r:.60}"
        return f"{method} returned {got}, but the scene takes numbers of shape {wanted}"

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


def as_array(answer: Any) -> NDArray[Any]:
    try:
        return np.asarray(answer)
    except (TypeError, ValueError):  # ragged, or a tensor on a GPU
        return np.asarray(None)


def copy_of(answer: Any) -> Any:
    """For an answer that is kept, since a policy may write its next one into the same array."""
    array = as_array(answer)
    return array.copy() if array.dtype.kind in "fiub" else answer
