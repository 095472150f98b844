"""A policy as the loop sees it: whatever state its class keeps, each episode starts afresh."""

import inspect
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from refractal.episode.acting import as_array
from refractal.episode.adapter import Observation
from refractal.episode.lifting import take, unstack
from refractal.episode.policy import Episode, Episodes, Kept
from refractal.errors import FAULTS, RefractalError, describe
from refractal.isolation.drawing import Draws, states
from refractal.isolation.holders import changes, restore
from refractal.isolation.listening import Listener, here, telling
from refractal.isolation.snapshot import Snapshot

# A policy that is made faster than this is simply made again for each episode.
_LIGHT_SEC = 0.03
# Its first making includes its imports. Past this, a second copy may not fit in memory.
_HEAVY_SEC = 10.0


@attrs.frozen(kw_only=True)
class Handling:
    """What it takes to keep a policy's episodes apart. With none of these, they share an instance.

    `renews`: each episode has a new instance. `alone`: episodes play one at a time, and the state
    is put back after each. `draws`: each has its own global generators. `apart`: `act_batch` gets
    one row at a time. `harmless` names state that changes and has been seen to move no action.
    """

    renews: bool = False
    alone: bool = False
    draws: bool = False
    apart: bool = False
    harmless: frozenset[str] = frozenset()

    @property
    def is_plain(self) -> bool:
        return not (self.renews or self.alone or self.draws)


class StartAgain(RefractalError):
    """An error of the episode, which is then tried again."""

    def __init__(self) -> None:
        super().__init__("it was found to keep state, so the episode starts again on its own")


def leak(suspects: Collection[str]) -> RefractalError:
    named = f" (perhaps {', '.join(sorted(suspects)[:3])})" if suspects else ""
    return RefractalError(
        "its actions may depend on earlier episodes, even in a new instance, through state that"
        f" cannot be put back{named}; keep that in episode.memory or on self, or clear it in a"
        " method reset()"
    )


def _resets(policy: Any) -> bool:
    """A `reset` that needs arguments is the class's own affair."""
    try:
        inspect.signature(policy.reset).bind()
    except (AttributeError, TypeError):
        return False
    except ValueError:  # compiled code may have no signature
        pass
    return True


@attrs.frozen
class _Seat:
    policy: Any
    draws: Draws | nullcontext[None]


class Keeper(Kept):
    """Without a `handling`, `choose` finds one from the first observation.

    State that first changes late in an episode is noticed by `check`. The handling then grows
    stricter, and the episodes under way start again. `spare` is the method that will not be
    called if the class has both.
    """

    def __init__(
        self,
        cls: Any,
        make: Callable[[], Any],
        listener: Listener | None,
        choose: Callable[["Keeper", Observation], Handling],
        handling: Handling | None = None,
        is_large: bool = False,
        spare: str | None = None,
    ) -> None:
        self._cls, self._make, self._listener, self._choose = cls, make, listener, choose
        self._unmade = Snapshot(cls).shared
        began = time.perf_counter()
        self._policy = policy = self._new(0)
        self._is_heavy = is_large or time.perf_counter() - began > _HEAVY_SEC
        self.snapshot = Snapshot(cls, policy)
        self._writes_globals = bool(changes(self._unmade))
        self.resets = _resets(policy)
        self.methods = [name for name in ("act", "act_batch") if hasattr(policy, name)]
        if spare and len(self.methods) > 1:
            self.methods.remove(spare)
        for name in self.methods:
            setattr(self, name, getattr(self, f"_{name}"))
        self._seats: dict[Episode, _Seat] = {}
        self._has_acted = self._is_plain = False
        self._undrawn: list[object] = []
        self.handling: Handling | None = None
        # Digests of the probe's observation and of the answers to it, if those repeat.
        self.signature: tuple[str, str] | None = None
        # Why it cannot be used, once that is known.
        self.refusal: RefractalError | None = None
        if handling:
            self.adopt(handling)

    def _new(self, seed: Any) -> Any:
        with Draws(seed):
            return self._make()

    @cached_property
    def is_light(self) -> bool:
        if self._is_heavy:
            return False
        began = time.perf_counter()
        self._new(0)
        return time.perf_counter() - began < _LIGHT_SEC

    def adopt(self, handling: Handling) -> None:
        """The episodes under way are dropped."""
        self._seats.clear()
        if self.handling:
            self._put_back(handling)
        self.handling, self._is_plain = handling, handling.is_plain
        self.at_once = 1 if handling.alone else None
        self._writes_globals |= handling.alone
        if handling.renews:
            self._policy = None
            self.snapshot.forget_instance()
        elif self._policy is None:
            self._policy = self._new(0)
            self.snapshot = Snapshot(self._cls, self._policy)
        self.begin()

    def _put_back(self, handling: Handling) -> None:
        restore(self.snapshot.shared)
        if handling.renews:
            restore(self._unmade)
        elif not self.resets:
            restore(self.snapshot.own)

    def shares_state_with(self, later: "Keeper") -> bool:
        """Whether a checkpoint that was loaded after this one may see or change its state."""
        theirs = {id(holder.thing) for holder in (*later._unmade, *later.snapshot.shared)}
        common = [h for h in (*self._unmade, *self.snapshot.shared) if id(h.thing) in theirs]
        # A module that making it imported may have been given its weights unseen.
        watched = {id(holder.thing) for holder in self._unmade}
        is_unseen = any(id(h.thing) not in watched and h.has_data() for h in common)
        is_written = self._writes_globals or later._writes_globals
        return bool(common) and (is_unseen or is_written or any(h.loaded_late for h in common))

    def changed(self) -> tuple[set[str], set[str]]:
        """The names of the shared state and of the instance's own that are not as new."""
        own = () if self.resets else self.snapshot.own
        return changes(self.snapshot.shared), changes(own)

    def advanced(self) -> set[str]:
        return set() if self.resets else changes(self.snapshot.iterators)

    def has_drawn(self, episode: Episode) -> bool:
        seat = self._seats.get(episode)
        return bool(seat and isinstance(seat.draws, Draws) and seat.draws.has_moved())

    def begin(self) -> None:
        if self.handling and not self.handling.draws:
            self._undrawn = states(self.snapshot.generators)

    def check(self) -> bool:
        handling = self.handling
        if not (handling and self._has_acted):
            return False
        self._has_acted, stricter = False, handling
        if names := self.advanced() - handling.harmless:
            self.refusal, self.handling = leak(names), None
            return True
        if not handling.draws and states(self.snapshot.generators) != self._undrawn:
            stricter = attrs.evolve(stricter, draws=True, apart=True)
        if not handling.alone:
            shared, own = (names - handling.harmless for names in self.changed())
            if shared or own:
                is_stuck = not self.snapshot.can_be_restored
                renews = handling.renews or is_stuck or (bool(own) and self.is_light)
                alone = bool(shared) or not (renews and self.is_light)
                stricter = attrs.evolve(stricter, renews=renews, alone=alone, apart=True)
        if stricter != handling:
            self.adopt(stricter)
        return stricter != handling

    def is_playing(self, episode: Episode) -> bool:
        return episode in self._seats

    def end(self, episode: Episode) -> None:
        if self.refusal:
            raise self.refusal
        if self._is_plain or not self.handling:
            return
        if self._seats.pop(episode, None) is None:
            raise StartAgain
        if self.handling.alone:
            self._put_back(self.handling)

    def drop(self) -> None:
        if self.handling and self._seats:
            self._seats.clear()
            if self.handling.alone:
                self._put_back(self.handling)

    def _seat(self, episode: Episode) -> _Seat:
        if seat := self._seats.get(episode):
            return seat
        handling = self.handling or Handling()
        if episode.step or (handling.alone and self._seats):
            raise StartAgain
        seed = episode.rng.bit_generator.seed_seq.entropy  # type: ignore[attr-defined]
        draws = Draws(seed, self.snapshot.generators) if handling.draws else nullcontext()
        policy = self._new([seed, 1]) if handling.renews else self._policy
        self._seats[episode] = seat = _Seat(policy, draws)
        if self.resets:
            with draws:
                policy.reset()
        return seat

    def _settle(self, observation: Observation) -> None:
        if self.refusal is None:
            try:
                with telling(self._listener):
                    self.adopt(self._choose(self, observation))
                return
            except FAULTS as error:  # a second probe would no longer start from a fresh state
                self.refusal, self.handling = RefractalError(describe(error)), None
        raise self.refusal

    def _act(self, observation: Observation, episode: Episode) -> Any:
        if self.handling is None:
            self._settle(observation)
        outer, here.listener = here.listener, self._listener
        self._has_acted = True
        try:
            if self._is_plain:
                return self._policy.act(observation, episode)
            seat = self._seat(episode)
            with seat.draws:
                return seat.policy.act(observation, episode)
        finally:
            here.listener = outer

    def _act_batch(self, observations: Observation, episodes: Episodes) -> Any:
        if self.handling is None:
            self._settle(unstack(observations, 0))
        self._has_acted = True
        with telling(self._listener):
            if self._is_plain:
                return self._policy.act_batch(observations, episodes)
            if self.handling and self.handling.apart:
                return [self._act_row(observations, episodes, row) for row in range(len(episodes))]
            first, *_ = map(self._seat, episodes)
            with first.draws:
                return first.policy.act_batch(observations, episodes)

    def _act_row(self, observations: Observation, episodes: Episodes, row: int) -> Any:
        episode, rows = episodes[row], np.array([row])
        try:
            seat = self._seat(episode)
            # An instance that plays one episode at a time has one slot.
            shared = self.handling and not (self.handling.renews or self.handling.alone)
            slot = int(episodes.slots[row]) if shared else 0
            one = Episodes([episode] * (slot + 1), np.array([slot]), episodes.steps[rows])
            with seat.draws:
                answers = seat.policy.act_batch(take(observations, rows), one)
            if len(answers) != 1:
                raise RefractalError(f"act_batch returned {len(answers)} rows for 1 episode")
        except FAULTS as error:
            return error
        array = as_array(answers[0])
        return array.copy() if array.dtype.kind in "fiub" else answers[0]
