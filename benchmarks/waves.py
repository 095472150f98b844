"""What a batched engine was made to play, for a bare loop to play again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

import refractal

Wave = tuple[list[refractal.Start], list[np.ndarray]]


@contextmanager
def recorded(adapter: type[refractal.BatchAdapter]) -> Iterator[list[Wave]]:
    """The starts of each reset, in the order of their lanes, and the actions until the next."""
    waves: list[Wave] = []
    reset, step = adapter.reset_batch, adapter.step_batch

    def reset_batch(self: Any, lanes: Any, starts: Any) -> None:
        waves.append(([starts[row] for row in np.argsort(lanes)], []))
        reset(self, lanes, starts)

    def step_batch(self: Any, actions: Any, *masks: Any) -> Any:
        waves[-1][1].append(actions.astype(np.float32))
        return step(self, actions, *masks)

    with mock.patch.multiple(adapter, reset_batch=reset_batch, step_batch=step_batch):
        yield waves
