"""The client's side of vla-eval's protocol."""

import time
from collections.abc import Mapping
from typing import Any

from refractal.api.observation import Observation
from refractal.api.policy import Episode
from refractal.serving.requests import actions_in, for_vla_eval, requests_in
from refractal.serving.session import MAX_REPLY, ServerFacts, Session, Wire
from refractal.serving.wire import (
    HELLO,
    NEWS,
    OURS,
    WAITING,
    Frame,
    WireError,
    read_frame,
    start_of,
    task_of,
)


class VlaEvalSession(Session):
    """`takes_batches` is set for `refractal serve`, which takes a whole batch in one frame."""

    def __init__(self, wire: Wire, keys: Mapping[str, str]) -> None:
        super().__init__(wire, keys)
        self._seq = 0
        self.takes_batches = False
        self.news: dict[str, Any] = {}

    def greet(self) -> ServerFacts:
        self._say("hello", HELLO)
        hello = self._hear("hello")
        ours = hello.get(OURS, {})
        self.takes_batches = bool(ours)
        self.news = hello.get(NEWS, {})
        actions = {name: part.get("format") for name, part in hello.get("action_spec", {}).items()}
        return ServerFacts(
            name=str(ours.get("checkpoint_id") or hello.get("model_server", "")),
            checkpoint_hash=ours.get("checkpoint_hash"),
            takes_seed=ours.get("takes_seed", False),
            wants=requests_in(hello.get("observation_params", {}), actions),
            metadata={key: value for key, value in hello.items() if key != "harness_version"},
        )

    def begin(self, episode: Episode) -> None:
        self._say("episode_start", {"task": task_of(episode), OURS: start_of(episode)})

    def send(self, observation: Observation) -> None:
        self._say("observation", for_vla_eval(observation, self.keys))

    def receive(self) -> Any:
        return actions_in(self._hear("action"), self.keys)

    def end(self, success: bool | None, steps: int) -> None:
        result = {} if success is None else {"metrics": {"success": success}, "steps": steps}
        self._say("episode_end", result)

    def ask_batch(self, request: dict[str, Any]) -> Any:
        self._say("observation", {OURS: request})
        reply = self._hear("action")
        self.news = reply.get(NEWS, {})
        return reply[OURS]

    def end_batch(self, ended: Any) -> None:
        self._say("episode_end", {OURS: ended})

    def _say(self, kind: str, payload: dict[str, Any]) -> None:
        self._seq += 1
        self.wire.send(Frame(kind, payload, self._seq).packed())

    def _hear(self, kind: str) -> dict[str, Any]:
        while True:
            frame = read_frame(self.wire.receive(), MAX_REPLY)
            # Under whichever seq: a failed episode_start is reported under its own.
            if frame.type == "error":
                raise WireError(str(frame.payload.get("error", frame.payload)))
            if (frame.type, frame.seq) == (kind, self._seq):
                return frame.payload
            if frame.type == WAITING:
                self.wire.deadline = time.monotonic() + self.wire.timeout
            elif frame.seq >= self._seq:
                raise WireError(f"{frame.type} {frame.seq} came where {kind} {self._seq} was due")
