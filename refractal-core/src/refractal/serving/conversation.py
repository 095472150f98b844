"""The server's side of one connection, from a Refractal worker or from vla-eval's client."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from refractal import formats
from refractal.api.observation import Observation, stack, take
from refractal.api.policy import Episode, as_array
from refractal.api.session import WireError
from refractal.errors import describe
from refractal.isolation.loaded import Loaded
from refractal.serving.gathering import Request
from refractal.serving.messages import NEWS, OURS, WAITING, Frame, episode_from, read_frame

_LOST = {"error": "the server no longer has this episode"}
# The slot of a client that plays one episode at a time.
_ONLY = -1
_KEEP_ALIVE_SEC = 0.25


class Conversation:
    """`news` gives the policy's limit on episodes and its files. `send` sends a frame at once."""

    def __init__(
        self,
        hello: dict[str, Any],
        chunk_steps: int | None,
        submit: Callable[[Request], None],
        news: Callable[[], tuple[int | None, Loaded]],
        send: Callable[[bytes], None],
    ) -> None:
        self._hello, self._chunk_steps, self._submit = hello, chunk_steps, submit
        self._news, self._send = news, send
        self._told = Loaded()
        self._episodes: dict[int, Episode] = {}
        self._ended: list[tuple[Episode, bool | None, int]] = []
        self._step = 0
        self._chunk: deque[Any] = deque()

    def hear(self, content: bytes | str, limit: int) -> None:
        """Send any reply that is due. A fault is answered, and leaves the connection open."""
        seq = 0
        try:
            seq = (frame := read_frame(content, limit)).seq
            reply = self._reply(frame)
            packed = reply.packed() if reply else None
        except Exception as error:
            packed = Frame("error", {"error": describe(error)}, seq).packed()
        if packed:
            self._send(packed)

    def _reply(self, frame: Frame) -> Frame | None:
        payload = frame.payload
        match frame.type:
            case "hello":
                return Frame("hello", self._hello | self._tell(), frame.seq)
            case "episode_start":
                self._begin_only({"task": payload.get("task", {})})
            case "episode_end":
                self._end(_ONLY, payload.get("metrics", {}).get("success"), self._step)
                for slot, success, count in payload.get(OURS, ()):
                    self._end(slot, success, count)
                ended, self._ended = self._ended, []
                self._submit(Request(sender=self, ended=ended))
            case "observation" if OURS in payload:
                answers = self._answer_batch(**payload[OURS])
                return Frame("action", {OURS: answers} | self._tell(), frame.seq)
            case "observation":
                return Frame("action", {"actions": self._answer_one(payload)}, frame.seq)
            case "error":
                pass
            case _:
                raise WireError(f"a client cannot send {frame.type:.40}")
        return None

    def _tell(self) -> dict[str, Any]:
        at_once, loaded = self._news()
        news: dict[str, Any] = {"at_once": at_once}
        if loaded is not self._told and loaded != self._told:  # the first is the quick test
            news["loaded"], self._told = formats.to_data(loaded - self._told), loaded
        return {NEWS: news}

    def close(self) -> None:
        for slot in list(self._episodes):
            self._end(slot)
        self._submit(Request(sender=self, ended=self._ended))

    def _begin(self, slot: int, start: dict[str, Any]) -> None:
        self._end(slot)
        self._episodes[slot] = episode_from(start)

    def _begin_only(self, start: dict[str, Any]) -> None:
        self._begin(_ONLY, start)
        self._step = 0
        self._chunk.clear()

    def _end(self, slot: int, success: bool | None = None, steps: int = 0) -> None:
        if episode := self._episodes.pop(slot, None):
            self._ended.append((episode, success, steps))

    def _ask(self, slots: list[int], steps: list[int], observations: Observation) -> list[Any]:
        _check_rows(observations, len(slots))
        episodes = [self._episodes[slot] for slot in slots]
        for episode, text in zip(episodes, observations.get("task_description", ()), strict=False):
            episode.instruction = text
        ended, self._ended = self._ended, []
        request = Request(
            sender=self, ended=ended, episodes=episodes, steps=steps, observations=observations
        )
        self._submit(request)
        while True:
            try:
                return request.answers.result(_KEEP_ALIVE_SEC)
            except TimeoutError:
                if request.queued.is_set() and _ONLY not in slots:
                    self._send(Frame(WAITING, {}, 0).packed())

    def _answer_one(self, observation: Observation) -> Any:
        """vla-eval's client applies each answer as one action, so chunks are played from here."""
        if _ONLY not in self._episodes:
            self._begin_only({})
        if not self._chunk:
            (answer,) = self._ask([_ONLY], [self._step], stack([observation]))
            if isinstance(answer, Exception):
                raise answer
            array = as_array(answer)
            if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or not array.size:
                raise WireError(f"the policy returned {answer!r:.60}, which is no action")
            self._chunk.extend(np.atleast_2d(array)[: self._chunk_steps])
        self._step += 1
        return self._chunk.popleft()

    def _answer_batch(
        self,
        observations: Observation,
        slots: Any,
        steps: Any,
        starts: list[dict[str, Any]],
        ended: list[list[Any]],
        action_size: int,
    ) -> Any:
        for slot, success, count in ended:
            self._end(slot, success, count)
        for slot, start in zip(slots[steps == 0].tolist(), starts, strict=True):
            self._begin(slot, start)
        # After a reconnection, an episode that was playing a chunk meanwhile is unknown here.
        known = np.array([slot in self._episodes for slot in slots.tolist()], bool)
        if not known.all():
            observations = take(observations, np.flatnonzero(known))
        asked = slots[known].tolist()
        answers = iter(self._ask(asked, steps[known].tolist(), observations) if asked else ())
        rows = [_sendable(next(answers), action_size) if ok else _LOST for ok in known.tolist()]
        forms = {(row.shape, row.dtype) if isinstance(row, np.ndarray) else None for row in rows}
        return np.array(rows) if len(forms) == 1 and None not in forms else rows


def _sendable(answer: Any, size: int) -> Any:
    if isinstance(answer, Exception):
        return {"error": describe(answer)}
    if not (isinstance(answer, np.ndarray) and answer.dtype.kind in "fiub"):
        return {"unusable": f"{answer!r:.60}"}
    if answer.ndim not in (1, 2) or answer.shape[-1] != size or not answer.size:
        return {"unusable": f"an action of shape {answer.shape}"}
    return answer


def _check_rows(batch: Any, count: int) -> None:
    """A short field would shift the rows of every request that is gathered with this one."""
    if isinstance(batch, dict):
        for value in batch.values():
            _check_rows(value, count)
    elif not (isinstance(batch, list) or np.ndim(batch)) or len(batch) != count:
        raise WireError(f"a field of the observations does not have {count} rows")
