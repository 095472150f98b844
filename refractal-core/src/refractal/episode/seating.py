"""Which trial each free lane takes next."""

from collections import defaultdict, deque
from collections.abc import Iterable

from refractal.episode.trial import Trial

# How many trials, for each lane, may be read ahead to find one for a lane that is free.
_READ_AHEAD = 16


def lane_of(place: int, width: int) -> int:
    """Each round of places shifts by one, so no lane gets every episode of one sweep level."""
    return (place + place // width) % width


class Seating:
    """Any free lane will do, unless `pinned`: then a trial with a `place` waits for its own.

    Where lanes round differently, that gives all arms of a pair, and every retry, the same one.
    """

    def __init__(self, trials: Iterable[Trial], width: int, at_once: int, pinned: bool) -> None:
        self._trials, self._width, self._pinned = iter(trials), width, pinned
        self._free = dict.fromkeys(range(width))
        self._at_once = at_once
        self._waiting: dict[int, deque[Trial]] = defaultdict(deque)
        self._room = _READ_AHEAD * width

    def release(self, lanes: Iterable[int]) -> None:
        self._free.update(dict.fromkeys(lanes))

    def take(self, limit: int | None = None) -> dict[int, Trial]:
        """The trials to begin now, by lane, so that at most `limit` are under way."""
        kept_free = self._width - min(self._at_once, limit or self._width)
        free, waiting, taken = self._free, self._waiting, {}
        for lane in sorted(free.keys() & waiting.keys())[: max(len(free) - kept_free, 0)]:
            taken[lane] = waiting[lane].popleft()
            self._room += 1
            del free[lane]
            if not waiting[lane]:
                del waiting[lane]
        while len(free) > kept_free and self._room and (trial := next(self._trials, None)):
            if self._pinned and trial.place is not None:
                lane = lane_of(trial.place, self._width)
            else:
                lane = next(iter(free))
            if lane in free:
                taken[lane] = trial
                del free[lane]
            else:
                waiting[lane].append(trial)
                self._room -= 1
        return taken
