"""The state of `MjData`: all of it, and in the conventions that a policy may get by mistake."""

from typing import Any

import mujoco
import numpy as np

from refractal import Floats

_WHOLE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
# Where the quaternion starts among a joint's positions.
_QUAT_OFFSETS = {int(mujoco.mjtJoint.mjJNT_FREE): 3, int(mujoco.mjtJoint.mjJNT_BALL): 0}


def state_of(model: Any, data: Any) -> Floats:
    """All that the next step depends on, beside the model."""
    state = np.empty(mujoco.mj_stateSize(model, _WHOLE))
    mujoco.mj_getState(model, data, state, _WHOLE)
    return state


def put_state(model: Any, data: Any, state: Floats) -> None:
    mujoco.mj_setState(model, data, state, _WHOLE)


def derive_data(model: Any, data: Any) -> None:
    """`mj_forward`, but for the solver's starting point, which some releases move in it."""
    warmstart = data.qacc_warmstart.copy()
    mujoco.mj_forward(model, data)
    data.qacc_warmstart[:] = warmstart


def conventions(model: Any) -> list[str]:
    """The first is the one that the adapter observes."""
    turned = ["quat_xyzw", "quat_negated"] if _quaternions(model) else []
    return ["qpos_qvel", "zero_velocity", *turned]


def states_as(model: Any, data: Any, convention: str) -> Floats:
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
