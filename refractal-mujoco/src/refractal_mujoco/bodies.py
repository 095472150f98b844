"""Writing a body's pose and mass, at a reset or in the middle of an episode."""

import math
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from refractal import RefractalError
from refractal_mujoco.snapshot import Snapshot

Floats = NDArray[np.float64]

_FREE = int(mujoco.mjtJoint.mjJNT_FREE)
_WHOLE_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)


def free_joint(model: Any, body: int) -> int | None:
    """The body's free joint, if it has one."""
    joint = int(model.body_jntadr[body])
    return joint if joint >= 0 and model.jnt_type[joint] == _FREE else None


def yaw_of(quat: Floats) -> float:
    """The heading of a frame's x axis about the world's z axis."""
    w, x, y, z = quat
    along_x, along_y = 1 - 2 * (y * y + z * z), 2 * (x * y + w * z)
    if math.hypot(along_x, along_y) < 1e-6:
        raise RefractalError("the body's x axis is vertical, so it has no yaw")
    return math.atan2(along_y, along_x)


def with_yaw(quat: Floats, yaw: float) -> Floats:
    """The orientation with this yaw, and the roll and pitch of `quat`."""
    half = (yaw - yaw_of(quat)) / 2
    return _product(np.array([math.cos(half), 0, 0, math.sin(half)]), quat)


def write_pose(model: Any, data: Any, body: int, position: Floats, quat: Floats) -> None:
    """Put a body at a world pose. `data.xpos` must be current, and is again afterwards."""
    if body == 0:
        raise RefractalError("the world body cannot be moved")
    if (joint := free_joint(model, body)) is not None:
        address = model.jnt_qposadr[joint]
        data.qpos[address : address + 7] = (*position, *quat)
    elif (mocap := model.body_mocapid[body]) >= 0:
        data.mocap_pos[mocap] = position
        data.mocap_quat[mocap] = quat
    else:
        _move_mount(model, data, body, position, quat)
    mujoco.mj_kinematics(model, data)


def write_mass(model: Any, data: Any, body: int, mass: float) -> None:
    """Give a body a new mass, with its inertia in proportion."""
    if mass <= 0:
        raise RefractalError(f"a mass must be above 0, not {mass}")
    if model.body_dofnum[model.body_weldid[body]] == 0:
        raise RefractalError("no joint moves the body, so its mass has no effect")
    if model.body_mass[body] <= 0:
        raise RefractalError(
            "the body is massless, so it has no inertia to scale; name the body that has the geoms"
        )
    model.body_inertia[body] *= mass / model.body_mass[body]
    model.body_mass[body] = mass
    _refresh_constants(model, data)
    mujoco.mj_kinematics(model, data)


def _move_mount(model: Any, data: Any, body: int, position: Floats, quat: Floats) -> None:
    """Move the place where a body is attached to its parent, and leave its joints as they are."""
    parent = model.body_parentid[body]
    to_parent = _inverse(data.xquat[parent])
    now = _rotated(data.xpos[body] - data.xpos[parent], to_parent)
    wanted = _rotated(position - data.xpos[parent], to_parent)
    turn = _product(_product(to_parent, quat), _inverse(_product(to_parent, data.xquat[body])))
    model.body_pos[body] = wanted + _rotated(model.body_pos[body] - now, turn)
    model.body_quat[body] = _product(turn, model.body_quat[body])
    _refresh_constants(model, data)


def _refresh_constants(model: Any, data: Any) -> None:
    """`mj_setConst`, without its side effects on the state and on the model's statistics."""
    state = np.empty(mujoco.mj_stateSize(model, _WHOLE_STATE))
    mujoco.mj_getState(model, data, state, _WHOLE_STATE)
    # MuJoCo 3 recomputes these, which would move the cameras' clipping planes.
    statistics = Snapshot(model.stat)
    mujoco.mj_setConst(model, data)
    statistics.restore()
    # With sleeping enabled, nothing else recomputes the poses of static bodies.
    mujoco.mj_resetData(model, data)
    mujoco.mj_setState(model, data, state, _WHOLE_STATE)


def _product(first: Floats, second: Floats) -> Floats:
    result = np.empty(4)
    mujoco.mju_mulQuat(result, first, second)
    return result


def _inverse(quat: Floats) -> Floats:
    return np.array([quat[0], *-quat[1:]])


def _rotated(vector: Floats, quat: Floats) -> Floats:
    result = np.empty(3)
    mujoco.mju_rotVecQuat(result, vector, quat)
    return result
