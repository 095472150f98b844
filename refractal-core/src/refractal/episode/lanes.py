"""Which lanes of a batch hold a running episode, and how the others ended."""

from functools import cached_property
from typing import Literal

import attrs
import numpy as np

from refractal.episode.adapter import Indices, Mask
from refractal.episode.receipts import Refused
from refractal.errors import describe

Cause = Literal[
    "predicate",
    "terminated",
    "truncated",
    "timeout",
    "diverged",
    "invalid_action",
    "exception",
    "refused",
    "unearned",
]


@attrs.frozen
class Ending:
    cause: Cause
    steps: int
    detail: str | None = None


class Lanes:
    """One clock serves all lanes: an episode's step is `tick` less the tick at which it `began`."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.tick = 0
        self.live = np.zeros(width, bool)
        self.began = np.zeros(width, np.intp)
        self.ended: dict[int, Ending] = {}

    @cached_property
    def indices(self) -> Indices:
        return np.flatnonzero(self.live)

    @cached_property
    def active(self) -> list[int]:
        """`indices` as a list, which is faster to loop over."""
        return list(self.indices.tolist())

    def begin(self, lanes: Indices) -> None:
        self.live[lanes] = True
        self.began[lanes] = self.tick
        self._changed()

    def choose(self, lanes: Indices) -> None:
        """Make these the only live lanes."""
        self.live[:] = False
        self.begin(lanes)

    def end(self, lane: int, cause: Cause, detail: str | None = None) -> None:
        """End a lane's episode. Of several causes on one step, the first stands."""
        if self.live[lane]:
            self.live[lane] = False
            self.ended[lane] = Ending(cause, self.tick - int(self.began[lane]), detail)
            self._changed()

    def end_each(self, lanes: Mask | None, cause: Cause) -> None:
        for lane in () if lanes is None else np.flatnonzero(lanes).tolist():
            self.end(lane, cause)

    def fail(self, lane: int, culprit: str, error: BaseException) -> None:
        if isinstance(error, Refused):
            self.end(lane, "refused", str(error))
        else:
            self.end(lane, "exception", f"{culprit}: {describe(error)}")

    def fail_all(self, culprit: str, error: BaseException, lanes: Indices | None = None) -> None:
        """For array code, whose exception belongs to no one lane."""
        for lane in self.active if lanes is None else lanes.tolist():
            self.fail(lane, culprit, error)

    def _changed(self) -> None:
        self.__dict__.pop("indices", None)
        self.__dict__.pop("active", None)
