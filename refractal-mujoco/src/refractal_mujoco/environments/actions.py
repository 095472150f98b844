"""How a Gymnasium environment's action reaches `ctrl`, as far as can be told without a step."""

from typing import Any

import gymnasium
import numpy as np

from refractal import Floats


def has_space_of_controls(env: Any) -> bool:
    """Whether the action space is the one that `MujocoEnv` makes from the model's `ctrlrange`."""
    space, ranges = env.action_space, env.model.actuator_ctrlrange
    return (
        isinstance(space, gymnasium.spaces.Box)
        and space.shape == (len(ranges),)
        and np.allclose(np.stack([space.low, space.high], axis=1), ranges)
    )


def passed_on(env: Any, action: Floats) -> Floats:
    """What wrappers such as `RescaleAction` make of an action. None with a memory is asked."""
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TransformAction):
            action = env.action(action)
        env = env.env
    return np.asarray(action, float)


def action_giving(env: Any, wanted: Floats) -> Floats:
    """The action that the wrappers turn into `wanted`, with NaN where none is found."""
    space, inner = env.action_space, env.unwrapped.action_space
    if not isinstance(space, gymnasium.spaces.Box) or space.shape != wanted.shape:
        return np.full(gymnasium.spaces.flatdim(space), np.nan)
    # Two points that no wrapper clips give the line, and the answer is then tried on them.
    bounds = space if space.is_bounded() else inner if inner.is_bounded() else None
    low, high = np.array((-1, 1) if bounds is None else (bounds.low, bounds.high), float)
    near, far = (np.zeros(space.shape) + low + share * (high - low) for share in (0.25, 0.75))
    start, rise = passed_on(env, near), passed_on(env, far) - passed_on(env, near)
    with np.errstate(divide="ignore", invalid="ignore"):
        guess = near + (wanted - start) * (far - near) / rise
    guess = np.where(passed_on(env, np.nan_to_num(wanted)) == wanted, wanted, guess)
    reached = passed_on(env, np.nan_to_num(guess, posinf=0, neginf=0))
    # A joint may rest a little past the range of its control, which a wrapper may clip.
    nearest = np.clip(wanted, inner.low, inner.high)
    found = np.isclose(reached, wanted, atol=1e-6) | np.isclose(reached, nearest, atol=1e-6)
    return np.where(found & np.isfinite(guess), guess, np.nan)
