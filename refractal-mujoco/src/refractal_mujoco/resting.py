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
    controls = []
    outputs = getattr(model, "actuator_outadr", range(model.nu))
    for actuator, count in enumerate(getattr(model, "actuator_ctrlnum", [1] * model.nu)):
        kind, gain = int(model.actuator_gaintype[actuator]), model.actuator_gainprm[actuator, 0]
        is_servo = (
            kind == _FIXED
            and int(model.actuator_biastype[actuator]) == _AFFINE
            and int(model.actuator_dyntype[actuator]) != _INTEGRATOR
        )
        if count != 1 or kind not in _PLAIN:
            controls += [math.nan] * count
        elif is_servo and gain:
            spring = model.actuator_biasprm[actuator, 1] * data.actuator_length[outputs[actuator]]
            controls.append(0.0 - float(spring / gain))
        else:
            controls.append(0.0)
    return controls
