"""The controls that leave a model where it is."""

import copy
import math
from typing import Any

import mujoco

_FIXED = int(mujoco.mjtGain.mjGAIN_FIXED)
_AFFINE = int(mujoco.mjtBias.mjBIAS_AFFINE)
_INTEGRATOR = int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
# The others, of newer releases, choose for themselves what their controls mean.
_PLAIN = {
    int(getattr(mujoco.mjtGain, f"mjGAIN_{n}")) for n in ("FIXED", "AFFINE", "MUSCLE", "USER")
}


def resting_controls(model: Any, data: Any) -> list[float]:
    """A position servo's present position, 0 for a force or a speed, and NaN where unknown."""
    data = copy.copy(data)  # asking must not move a derived field
    mujoco.mj_fwdPosition(model, data)
    controls, servos = [], position_servos(model)
    outputs = getattr(model, "actuator_outadr", range(model.nu))
    for actuator, count in enumerate(control_counts(model)):
        if count != 1 or int(model.actuator_gaintype[actuator]) not in _PLAIN:
            controls += [math.nan] * count
        elif servos[len(controls)]:
            spring = model.actuator_biasprm[actuator, 1] * data.actuator_length[outputs[actuator]]
            controls.append(0.0 - float(spring / model.actuator_gainprm[actuator, 0]))
        else:
            controls.append(0.0)
    return controls


def position_servos(model: Any) -> list[bool]:
    """For each control, whether it is a position for its actuator to reach."""
    servos = (
        (model.actuator_gaintype == _FIXED)
        & (model.actuator_biastype == _AFFINE)
        & (model.actuator_dyntype != _INTEGRATOR)
        & (model.actuator_gainprm[:, 0] != 0)
        & (model.actuator_biasprm[:, 1] != 0)
    )
    return list(servos.repeat(control_counts(model)).tolist())


def control_counts(model: Any) -> Any:
    """In newer releases an actuator may take several controls, or none."""
    return getattr(model, "actuator_ctrlnum", [1] * model.nu)
