"""Waking bodies. MuJoCo lets one sleep through a change to the model, or to what holds it up."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np

# Older releases have no sleeping.
SLEEP = int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0))


def wake(model: Any, data: Any, bodies: Sequence[int]) -> None:
    """Wake these bodies' trees, and every tree if one of them is fixed: any may rest on that."""
    if not model.opt.enableflags & SLEEP:
        return
    trees = model.body_treeid[list(bodies)]
    concerned = np.isin(model.dof_treeid, trees) | (trees < 0).any()
    # MuJoCo compares a sleeper's velocity with zero byte by byte, so this wakes and does not move.
    data.qvel[concerned & (data.tree_asleep[model.dof_treeid] >= 0)] = -0.0


@contextmanager
def none_asleep(model: Any) -> Iterator[None]:
    """With sleeping enabled, MuJoCo also skips what is fixed, such as a camera on the world."""
    flags = model.opt.enableflags
    model.opt.enableflags = flags & ~SLEEP
    try:
        yield
    finally:
        model.opt.enableflags = flags
