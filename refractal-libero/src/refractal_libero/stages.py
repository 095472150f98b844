"""robosuite's substep, less the work that it repeats. The bits are the same.

It runs MuJoCo's whole forward pass three times on one state: for itself, for the controller and in
`mj_step`. Only the controls differ, so positions and contacts need to be found only once. The
solver must still run each time, since every run moves its first guess.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mujoco

_NOTHING, _UP_TO_VELOCITY = int(mujoco.mjtStage.mjSTAGE_NONE), int(mujoco.mjtStage.mjSTAGE_VEL)


@contextmanager
def sharing_stages(sim: Any) -> Iterator[None]:
    """Within this, only `sim.step` may change the state."""
    model, data, known = sim.model._model, sim.data._data, _NOTHING

    def forward() -> None:
        nonlocal known
        mujoco.mj_forwardSkip(model, data, known, 0)
        known = _UP_TO_VELOCITY

    def step() -> None:
        nonlocal known
        mujoco.mj_checkPos(model, data)
        mujoco.mj_checkVel(model, data)
        forward()
        mujoco.mj_checkAcc(model, data)
        mujoco.mj_Euler(model, data)
        known = _NOTHING

    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        sim.forward, sim.step = forward, step
    try:
        yield
    finally:
        vars(sim).pop("forward", None)
        vars(sim).pop("step", None)
