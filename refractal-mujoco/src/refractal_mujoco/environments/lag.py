"""Poses in a simulator that leaves `data` as `mj_step` does: one physics step behind its state."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np

_PLACES = (
    *("xpos", "xipos", "xanchor", "subtree_com"),
    *("geom_xpos", "site_xpos", "cam_xpos", "light_xpos"),
)
# What else environments read. The next physics step computes all of it anew.
_READINGS = (
    *("xquat", "xmat", "ximat", "xaxis", "geom_xmat", "site_xmat", "cam_xmat", "light_xdir"),
    *("cinert", "cvel", "cacc", "cfrc_int", "cfrc_ext", "subtree_linvel", "subtree_angmom"),
    *("ten_length", "ten_velocity", "actuator_length", "actuator_velocity", "actuator_force"),
    *("qacc", "qfrc_actuator", "qfrc_bias", "qfrc_passive", "qfrc_constraint", "sensordata"),
)


@contextmanager
def keeping_lag(model: Any, data: Any) -> Iterator[None]:
    """Around a move that ends in `mj_forward`, so that `data` changes by the move alone.

    Ant, for one, takes its speed from `xpos` before and after a step. If the first were brought up
    to date, it would measure a shorter time than it divides by.
    """
    lagging = {name: getattr(data, name).copy() for name in (*_PLACES, *_READINGS)}
    unmoved = copy.copy(data)
    mujoco.mj_forward(model, unmoved)
    try:
        yield
    except BaseException:
        for name, old in lagging.items():
            getattr(data, name)[...] = old
        raise
    for name, old in lagging.items():
        now, before = getattr(data, name), getattr(unmoved, name)
        same = np.isclose(now, before, rtol=1e-9, atol=1e-12)
        if name in _PLACES:
            now += old - before
        rows = same if same.ndim == 1 else same.all(axis=1)
        now[rows] = old[rows]
