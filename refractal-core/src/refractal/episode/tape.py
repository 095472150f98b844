"""The actions that each lane's episode has applied."""

import numpy as np

from refractal.episode.adapter import Floats
from refractal.episode.lanes import Lanes


class Tape:
    """A ring over the batch's clock, which grows when a running episode would not fit."""

    def __init__(self, lanes: Lanes, size: int) -> None:
        self._lanes = lanes
        self._ring: Floats = np.empty((64, lanes.width, size))
        self._full_at = 0

    def record(self, actions: Floats) -> None:
        tick = self._lanes.tick
        if tick >= self._full_at:
            self._make_room(tick)
        self._ring[tick % len(self._ring)] = actions

    def _make_room(self, tick: int) -> None:
        oldest = int(self._lanes.began[self._lanes.live].min(initial=tick))
        if tick - oldest >= len(self._ring):
            # Two copies in a row keep every tick's entry at its place modulo the new length.
            self._ring = np.concatenate([self._ring, self._ring])
        self._full_at = oldest + len(self._ring)

    def of(self, lane: int, steps: int) -> Floats:
        began = self._lanes.began.item(lane)
        return np.asarray(self._ring[np.arange(began, began + steps) % len(self._ring), lane])
