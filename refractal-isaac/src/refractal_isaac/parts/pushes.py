"""The wrenches of `apply_force`, kept apart from those that a task sets and clears."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from refractal import Floats
from refractal_isaac.parts.named import Body, Parts, numbers


class Pushes:
    """Each is in the world's frame, at the centre of mass."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._wrenches: dict[Any, Any] = {}

    def read(self, lane: int, body: Body) -> list[float]:
        if body.asset not in self._wrenches:
            return [0.0] * 6
        return list(numbers(self._wrenches[body.asset][lane, body.place]).tolist())

    def write(self, lane: int, body: Body, wrench: Floats) -> None:
        if (asset := body.asset) not in self._wrenches:
            shape = asset.num_instances, asset.num_bodies, 6
            self._wrenches[asset] = torch.zeros(shape, device=self._parts.device)
            asset.write_data_to_sim = partial(self._send, asset, asset.write_data_to_sim)
        own = self._wrenches[asset][lane, body.place]
        own[:] = self._parts.tensor(wrench)
        self._parts.undone_at_reset(lane, own.zero_)

    def _send(self, asset: Any, write_data: Callable[[], None]) -> None:
        """Isaac Lab adds instantaneous wrenches to the task's own, for one physics step."""
        if (wrenches := self._wrenches[asset]).any():
            asset.instantaneous_wrench_composer.add_forces_and_torques_index(
                forces=wrenches[..., :3].contiguous(),
                torques=wrenches[..., 3:].contiguous(),
                is_global=True,
            )
        write_data()
