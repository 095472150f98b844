"""Gymnasium's spaces as one vector of actions, one of states, and named images."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from refractal import ActionSpec, RefractalError
from refractal_mujoco.pictures import Index, as_rgb, is_plain_picture, pictures_in

Floats = NDArray[np.float64]
Keys = tuple[Any, ...]
# Where in an observation each camera's picture is.
Cameras = dict[str, tuple[Keys, Index]]

_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def _leaves(space: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from _leaves(part, (*keys, key))
    else:
        yield keys, space


def _bounds(space: Any) -> tuple[Floats, Floats]:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        low = space.start
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    return np.ravel(low).astype(float), np.ravel(high).astype(float)


def action_spec(space: Any) -> ActionSpec:
    names, lows, highs = [], [], []
    for keys, leaf in _leaves(space):
        if not isinstance(leaf, _NUMERIC):
            raise RefractalError(f"an action must be numbers, which {leaf} is not")
        low, high = _bounds(leaf)
        name = ".".join(map(str, keys)) or "action"
        names += [name] if len(low) == 1 else [f"{name}[{i}]" for i in range(len(low))]
        lows += low.tolist()
        highs += high.tolist()
    return ActionSpec(len(names), tuple(names), tuple(lows), tuple(highs))


def as_action(space: Any, numbers: Iterator[float]) -> Any:
    """Takes from `numbers` what the space needs. A discrete part gets the nearest of its values."""
    if isinstance(space, spaces.Dict):
        return {key: as_action(part, numbers) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(as_action(part, numbers) for part in space.spaces)
    values = np.fromiter(numbers, float, int(np.prod(space.shape)))
    if space.dtype.kind != "f":
        values = np.clip(np.rint(values), *_bounds(space))
    action = values.astype(space.dtype).reshape(space.shape)
    return int(action) if isinstance(space, spaces.Discrete) else action


def cameras_of(space: Any) -> Cameras:
    """A picture is named by its last key, or by all of its keys where two would share that."""
    found = [
        (keys, end, index, is_plain_picture(leaf))
        for keys, leaf in _leaves(space)
        for end, index in pictures_in(leaf).items()
    ]
    short = [f"{keys[-1] if keys else 'image'}{end}" for keys, end, *_ in found]
    # An array that is an image as it stands has the first right to its name.
    plain = [name for name, (*_, is_plain) in zip(short, found, strict=True) if is_plain]
    cameras: Cameras = {}
    for name, (keys, end, index, is_plain) in zip(short, found, strict=True):
        if (plain if is_plain else short).count(name) > 1:
            name = ".".join(map(str, keys)) + end
        if name in cameras:
            raise RefractalError(
                f"the observation's images at {list(cameras[name][0])} and {list(keys)} would both"
                f" be the camera {name}; rename one of the keys"
            )
        cameras[name] = keys, index
    return cameras


def as_observation(space: Any, cameras: Cameras, given: Any) -> dict[str, Any]:
    """`states` joins the numbers in the order of the space. Text and graphs are left out."""
    pictures = {keys for keys, _ in cameras.values()}
    states = [
        np.ravel(reduce(getitem, keys, given))
        for keys, leaf in _leaves(space)
        if isinstance(leaf, _NUMERIC) and keys not in pictures
    ]
    images = {
        name: as_rgb(reduce(getitem, keys, given), index) for name, (keys, index) in cameras.items()
    }
    return {"states": np.concatenate([np.zeros(0), *states], dtype=np.float64), "images": images}
