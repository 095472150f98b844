"""Asking the policy, and playing its chunks: the action of every live lane on each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refractal.catalog.schema import Interface
from refractal.episode.adapter import BatchAdapter, Floats, Indices, Observation
from refractal.episode.lanes import Lanes
from refractal.episode.lifting import Lifted, unstack
from refractal.episode.policy import Episode, Episodes
from refractal.errors import RefractalError, did_you_mean

NOT_FINITE = "the action is not finite"


class Actor:
    """After `decide`, `actions` is what to apply and `observe` which lanes are asked next."""

    def __init__(
        self,
        policy: Any,
        interface: Interface,
        instruction: str,
        worlds: BatchAdapter,
        lanes: Lanes,
    ) -> None:
        self._policy, self._interface, self._instruction = policy, interface, instruction
        self._worlds, self._lanes = worlds, lanes
        self._shape = (worlds.action_spec.size,)
        self._adapts = interface.cameras is not None or interface.image_size is not None
        self._views = (
            [worlds.lane(i) for i in range(lanes.width)] if isinstance(worlds, Lifted) else []
        )
        self._batched = not hasattr(policy, "act") or (
            lanes.width > 1 and hasattr(policy, "act_batch")
        )
        self._episodes: list[Any] = [None] * lanes.width
        self.actions = np.zeros((lanes.width, *self._shape))
        self.observe = lanes.live
        # Until a policy returns a chunk there is no queue, and every lane is asked on every step.
        self._queue: Floats | None = None
        self._queued_at = np.zeros(lanes.width, np.intp)
        self._empty_at = np.zeros(lanes.width, np.intp)

    def begin(self, lanes: Indices, episodes: Sequence[Episode]) -> None:
        self._empty_at[lanes] = 0
        for lane, episode in zip(lanes.tolist(), episodes, strict=True):
            self._episodes[lane] = episode

    def decide(self) -> None:
        lanes = self._lanes
        asking = lanes.indices
        if self._queue is not None:
            asking = asking[self._empty_at[asking] <= lanes.tick]
        if len(asking):
            (self._ask_together if self._batched else self._ask_each)(asking)
        if self._queue is not None:
            playing = np.flatnonzero(lanes.live & (self._empty_at > lanes.tick))
            self.actions[playing] = self._queue[playing, lanes.tick - self._queued_at[playing]]
            self.observe = lanes.live & (self._empty_at <= lanes.tick + 1)
        finite = np.isfinite(self.actions)
        if np.count_nonzero(finite) != finite.size:
            for lane in np.flatnonzero(~finite.all(axis=1)).tolist():
                lanes.end(lane, "invalid_action", NOT_FINITE)
                self.actions[lane] = 0

    def _ask_each(self, asking: Indices) -> None:
        lanes = self._lanes
        batch = None if self._views else self._observe_together(asking)
        for row, lane in enumerate(asking.tolist()):
            culprit = "observe"
            try:
                if self._views:
                    observation = self._finish(self._views[lane].observe(), self._instruction)
                elif batch is None:
                    return
                else:
                    observation = unstack(batch, row)
                episode = self._episodes[lane]
                episode.step = lanes.tick - lanes.began.item(lane)
                culprit = "policy"
                answer = self._policy.act(observation, episode)
            except Exception as error:
                lanes.fail(lane, culprit, error)
                continue
            if (
                type(answer) is np.ndarray
                and answer.shape == self._shape
                and answer.dtype.kind == "f"
            ):
                self.actions[lane] = answer
            else:
                self._accept(asking[row : row + 1], [answer])

    def _ask_together(self, asking: Indices) -> None:
        lanes = self._lanes
        if (batch := self._observe_together(asking)) is None:
            return
        episodes = Episodes(self._episodes, asking.copy(), lanes.tick - lanes.began[asking])
        try:
            answers = self._policy.act_batch(batch, episodes)
        except Exception as error:
            lanes.fail_all("policy", error, asking)
        else:
            self._accept(asking, answers)

    def _observe_together(self, asking: Indices) -> Observation | None:
        try:
            return self._finish(
                self._worlds.observe_batch(asking), [self._instruction] * len(asking)
            )
        except Exception as error:
            self._lanes.fail_all("observe", error, asking)
            return None

    def _finish(self, observation: Observation, instruction: str | list[str]) -> Observation:
        observation["task_description"] = instruction
        if self._adapts:
            observation["images"] = _wanted_images(observation.get("images", {}), self._interface)
        return observation

    def _accept(self, asking: Indices, answers: Any) -> None:
        """Take one action or one chunk for each lane; anything else is the policy's failure."""
        try:
            array = np.asarray(answers)
        except (TypeError, ValueError):
            array = np.asarray(None)
        numeric = array.dtype.kind in "fiub"
        if (
            numeric
            and array.ndim in (2, 3)
            and array.shape[:: array.ndim - 1]
            == (
                len(asking),
                *self._shape,
            )
        ):
            if array.ndim == 2:
                self.actions[asking] = array
                return
            if array.shape[1]:
                self._enqueue(asking, array[:, : self._interface.chunk_steps])
                return
        if len(asking) > 1 and isinstance(answers, list | tuple) and len(answers) == len(asking):
            for row, answer in enumerate(answers):  # chunks of unequal length, or one bad answer
                self._accept(asking[row : row + 1], [answer])
            return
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


def _wanted_images(images: dict[str, Any], interface: Interface) -> dict[str, Any]:
    wanted = {}
    for camera in images if interface.cameras is None else interface.cameras:
        if camera not in images:
            hint = did_you_mean(camera, images)
            raise RefractalError(
                f"the interface asks for camera {camera}, which is not rendered{hint}"
            )
        wanted[camera] = images[camera]
        if interface.image_size and (size := wanted[camera].shape[-3:-1]) != interface.image_size:
            raise RefractalError(
                f"the interface asks for images of {interface.image_size}, but {camera} is {size}"
            )
    return wanted
