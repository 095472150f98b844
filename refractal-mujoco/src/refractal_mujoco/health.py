"""MuJoCo's warnings. It raises nothing when a simulation blows up: it restarts and counts."""

import logging
from typing import Any

import mujoco

from refractal import RefractalError

_log = logging.getLogger("refractal")

_DIVERGENCE = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_{name}"))
    for name in ("BADQPOS", "BADQVEL", "BADQACC", "BADCTRL", "INERTIA")
]
_OVERFLOW = [int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_CNSTRFULL)]


def quieten_warnings() -> None:
    """Keep warnings off the console and out of MUJOCO_LOG.TXT, unless they have a handler."""
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda text: _log.debug("MuJoCo: %s", text))


def has_diverged(data: Any) -> bool:
    """Whether the simulation has blown up since its reset. Raises if it has dropped contacts."""
    counts = data.warning.number
    # Divergence comes first: a world that explodes may well overflow on the way.
    if counts[_DIVERGENCE].any():
        return True
    if counts[_OVERFLOW].any():
        raise RefractalError(
            "MuJoCo ran out of room for contacts or constraints and dropped some; "
            'raise <size memory="..."/> in the model'
        )
    return False
