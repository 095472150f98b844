"""What a policy is told about the episodes that it acts in.

A policy is `Cls(path, **server_args)` with `act(observation, episode)`, which returns one action
or a 2-D chunk, or with `act_batch(observations, episodes)`, where all has a leading batch axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from refractal.api.observation import Indices


@attrs.define(kw_only=True, eq=False)
class Episode:
    """One episode, as its policy sees it.

    `seed` numbers the replicate and recurs in every scenario, so draw randomness from `rng`.
    `step` counts the actions applied so far. `memory` starts empty and is this episode's alone.
    `task` has a benchmark's own fields for the task. One that only repeats the instruction is
    None, since a perturbation may change that.
    """

    rng: np.random.Generator
    seed: int = 0
    step: int = 0
    instruction: str = ""
    memory: dict[str, Any] = attrs.Factory(dict)
    task: Mapping[str, Any] = attrs.Factory(dict)


class Episodes:
    """The episodes of one `act_batch` call, in the order of the observation's rows.

    Indexing and iterating give each `Episode`. To do no work for each of them, use the arrays:
    `slots[i]` is a small integer that row i keeps for its whole episode, and `steps[i]` is 0 when
    a new episode has taken that slot.
    """

    def __init__(self, by_slot: Sequence[Episode], slots: Indices, steps: Indices) -> None:
        self._by_slot = by_slot
        self.slots = slots
        self.steps = steps

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, row: int) -> Episode:
        episode = self._by_slot[int(self.slots[row])]
        episode.step = int(self.steps[row])
        return episode

    def __iter__(self) -> Iterator[Episode]:
        return (self[row] for row in range(len(self)))


class Halted(BaseException):
    """The run cannot go on. It is no one episode's error, so it passes the loop's handlers."""


class Hosted(ABC):
    """A policy that keeps its episodes elsewhere, and so must hear when each ends.

    Among the answers of its `act_batch`, an exception is the error of that row alone.
    """

    # The columns of each row that say what could not be checked or sent.
    provenance: Mapping[str, Any] = {}
    # The most episodes that it can play at once, if there is a limit. It may fall during a run.
    at_once: int | None = None
    # What its server asks of the scene.
    wants: Mapping[str, Any] = {}

    @abstractmethod
    def act_batch(self, observations: dict[str, Any], episodes: Episodes) -> Any: ...

    @abstractmethod
    def end_episode(self, slot: int, success: bool | None, steps: int) -> None:
        """Raising makes the episode an error."""

    @abstractmethod
    def close(self) -> None: ...


class Kept(ABC):
    """A policy that keeps its episodes' state apart, and so must hear when they begin and end."""

    at_once: int | None = None

    @abstractmethod
    def begin(self) -> None:
        """Called after worlds are reset, and before their episodes' first action."""

    @abstractmethod
    def check(self) -> bool:
        """Called before episodes end. True if those under way have to start again."""

    @abstractmethod
    def is_playing(self, episode: Episode) -> bool:
        """Whether it holds state for this episode."""

    @abstractmethod
    def end(self, episode: Episode) -> None:
        """Raising makes the episode an error."""

    @abstractmethod
    def drop(self) -> None:
        """Forget the episodes under way."""
