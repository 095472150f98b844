"""`qpos` and `qvel` in the conventions that a policy might be fed by mistake."""

from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

# Where the quaternion starts among a joint's positions.
_QUAT_OFFSETS = {int(mujoco.mjtJoint.mjJNT_FREE): 3, int(mujoco.mjtJoint.mjJNT_BALL): 0}


def conventions(model: Any) -> list[str]:
    """The first is the one that the adapter observes."""
    turned = ["quat_xyzw", "quat_negated"] if _quaternions(model) else []
    return ["qpos_qvel", "zero_velocity", *turned]


def states_as(model: Any, data: Any, convention: str) -> NDArray[np.float64]:
    states = np.concatenate((data.qpos, data.qvel))
    if convention == "zero_velocity":
        states[model.nq :] = 0
    for quat in _quaternions(model):
        if convention == "quat_xyzw":
            states[quat] = np.roll(states[quat], -1)
        elif convention == "quat_negated":
            states[quat] *= -1
    return states


def _quaternions(model: Any) -> list[slice]:
    joints = zip(model.jnt_type.tolist(), model.jnt_qposadr.tolist(), strict=True)
    starts = [address + _QUAT_OFFSETS[kind] for kind, address in joints if kind in _QUAT_OFFSETS]
    return [slice(start, start + 4) for start in starts]
