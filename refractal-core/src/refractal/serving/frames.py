"""vla-eval's frames, and what Refractal adds to them under the key `refractal`."""

import time
from typing import Any

import attrs
import numpy as np

from refractal.episode.policy import Episode
from refractal.serving.codec import WireError, pack, unpack

OURS = "refractal"
# Beside an answer: how many episodes the policy can play at once, and what it has loaded.
NEWS = "refractal.news"
# Sent while a request waits for another client's episode to end.
WAITING = "refractal.waiting"
HELLO = {"harness_version": "refractal", "protocol_version": 1}


@attrs.frozen
class Frame:
    type: str
    payload: dict[str, Any]
    seq: int

    def packed(self) -> bytes:
        fields = {"type": self.type, "payload": self.payload, "seq": self.seq}
        return pack({**fields, "timestamp": time.time()})


def read_frame(content: bytes | str, limit: int) -> Frame:
    match unpack(content, limit):
        case {"type": str(kind), "payload": dict(payload), "seq": int(seq)}:
            return Frame(kind, payload, seq)
    raise WireError("a message is no vla-eval frame; is the other side speaking openpi?")


def start_of(episode: Episode) -> dict[str, Any]:
    """All that a server needs to make the same `Episode`. msgpack has no 256-bit integers."""
    sequence: Any = episode.rng.bit_generator.seed_seq
    start = {"seed": episode.seed, "stream": f"{sequence.entropy:x}"}
    return start | {"task": dict(episode.task)} if episode.task else start


def task_of(episode: Episode) -> dict[str, Any]:
    """The task of an `episode_start`, by which some servers choose their statistics or weights."""
    fields = {"name": None, **episode.task}
    return {key: episode.instruction if value is None else value for key, value in fields.items()}


def episode_from(start: dict[str, Any]) -> Episode:
    """With fresh randomness for a client that sends none."""
    key = int(start["stream"], 16) if "stream" in start else None
    rng = np.random.Generator(np.random.PCG64(key))
    return Episode(rng=rng, seed=int(start.get("seed", 0)), task=dict(start.get("task", {})))
