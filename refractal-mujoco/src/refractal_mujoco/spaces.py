"""Gymnasium's spaces as one vector of actions, one of states, and named images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from refractal import ActionSpec, RefractalError

Floats = NDArray[np.float64]
Keys = tuple[Any, ...]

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


def image_names(space: Any) -> dict[Keys, str]:
    return {
        keys: str(keys[-1]) if keys else "image"
        for keys, leaf in _leaves(space)
        if isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8 and leaf.shape[2:] == (3,)
    }


def as_observation(space: Any, given: Any) -> dict[str, Any]:
    """`states` joins the numbers in the order of the space. Text and graphs are left out."""
    names, states, images = image_names(space), [np.zeros(0)], {}
    for keys, leaf in _leaves(space):
        value = given
        for key in keys:
            value = value[key]
        if keys in names:
            images[names[keys]] = np.array(value)
        elif isinstance(leaf, _NUMERIC):
            states.append(np.ravel(value))
    return {"states": np.concatenate(states, dtype=np.float64), "images": images}
