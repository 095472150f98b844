"""Repeatable episodes from code that draws on the global random generators."""

import random
import threading
from typing import Any

import numpy as np

turn = threading.RLock()


class GlobalRandom:
    """A private copy of the global generators of `random` and NumPy, in force inside `with`.

    Each block goes on where this object's last one ended, and puts back what was there. Threads
    take turns, so only code that draws outside any such block can disturb it.
    """

    def __init__(self, seed: int) -> None:
        legacy = np.random.RandomState(seed % 2**32)
        self._aside: tuple[Any, Any] = random.Random(seed).getstate(), legacy.get_state()

    def __enter__(self) -> None:
        turn.acquire()
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()
        turn.release()

    def _swap(self) -> None:
        (python, numpy), self._aside = self._aside, (random.getstate(), np.random.get_state())
        random.setstate(python)
        np.random.set_state(numpy)
