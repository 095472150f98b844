"""What MJX accepts in a model and then does not simulate as MuJoCo does."""

import math
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from refractal import RefractalError
from refractal_mujoco.parts.contacts import Contacts, colliding
from refractal_mujoco.parts.names import label
from refractal_mujoco.parts.overrides import overrides_of

# Fields that MJX never reads, with the MJCF that sets them.
_IGNORED = {
    "nplugin": "plugins",
    "actuator_actearly": "an actuator's actearly",
    "actuator_armature": "an actuator's armature",
    "actuator_damping": "an actuator's damping",
    "actuator_dampingpoly": "an actuator's polynomial damping",
    "actuator_delay": "an actuator's delay",
    "dof_dampingpoly": "a joint's polynomial damping",
    "jnt_stiffnesspoly": "a joint's polynomial stiffness",
    "tendon_dampingpoly": "a tendon's polynomial damping",
    "tendon_stiffnesspoly": "a tendon's polynomial stiffness",
    "geom_adhesion": "a geom's adhesion",
    "pair_adhesion": "a pair's adhesion",
    "geom_surfacevel": "a geom's surfacevel",
    "geom_fluid": 'fluidshape="ellipsoid"',
}
_IGNORED_OPTIONS = {
    "noslip_iterations": "noslip_iterations",
    "disableactuator": "actuatorgroupdisable",
}
_IGNORED_FLAGS = ("sleep", "ipc")
_PYRAMIDAL = int(mujoco.mjtCone.mjCONE_PYRAMIDAL)
_LEAST_FRICTION = 0.02
_INTEGRATORS = ("EULER", "RK4", "IMPLICITFAST")
_OTHERWISE_COLLIDED = {
    "BOX": "boxes",
    "CYLINDER": "cylinders",
    "ELLIPSOID": "ellipsoids",
    "MESH": "meshes",
    "HFIELD": "height fields",
}


def refuse_unsupported(model: Any) -> None:
    if found := list(_unsupported(model)):
        raise RefractalError(
            f"MJX does not simulate {', '.join(found)}; take that out of the model, or use"
            " engine: mujoco"
        )
    refuse_slippery(model)


def least_friction(model: Any) -> float:
    """A pyramidal contact's stiffness grows as 1 / friction^2, until single precision fails."""
    return _LEAST_FRICTION * math.sqrt(model.opt.impratio) if model.opt.cone == _PYRAMIDAL else 0


def why_too_slippery(model: Any) -> str:
    return (
        f"a friction below {least_friction(model):.3g}, where MJX's pyramidal contacts go wrong;"
        ' set <option cone="elliptic"/> in the model, or use engine: mujoco'
    )


def refuse_slippery(model: Any) -> None:
    limit = least_friction(model) * (1 - 1e-6)
    # Most resets end here, without a table of the contacts.
    values = model.geom_friction[:, 0], model.pair_friction[:, :2], [*overrides_of(model).values()]
    if all(np.min(each, initial=np.inf) >= limit for each in values):
        return
    contacts = Contacts(model)
    for row in np.flatnonzero(contacts.has_friction & (contacts.sliding < limit)):
        geom = min(
            contacts.first[row], contacts.second[row], key=lambda g: model.geom_friction[g, 0]
        )
        raise RefractalError(f"geom {label(model, 'geom', geom)} has {why_too_slippery(model)}")


def cautions(model: Any) -> Iterator[str]:
    """What MJX does simulate, but by a method that can change an outcome."""
    collides = colliding(model)
    kinds = [
        plural
        for kind, plural in _OTHERWISE_COLLIDED.items()
        if int(getattr(mujoco.mjtGeom, f"mjGEOM_{kind}")) in model.geom_type[collides]
    ]
    if kinds and collides.sum() > 1:
        yield (
            f"it finds other contact points on {' and '.join(kinds)} than MuJoCo does, so an"
            " episode can end differently on the two"
        )


def _unsupported(model: Any) -> Iterator[str]:
    yield from (text for field, text in _IGNORED.items() if np.any(getattr(model, field)))
    yield from (text for field, text in _IGNORED_OPTIONS.items() if getattr(model.opt, field))
    for flag in _IGNORED_FLAGS:
        if model.opt.enableflags & int(getattr(mujoco.mjtEnableBit, f"mjENBL_{flag.upper()}")):
            yield f"the flag {flag}"
    integrator = mujoco.mjtIntegrator(model.opt.integrator).name.removeprefix("mjINT_")
    if integrator not in _INTEGRATORS:
        yield f"the integrator {integrator.lower()}"
    if (model.actuator_ctrlnum != 1).any():
        yield "an actuator that takes several controls, or none"
    if not model.nv:
        yield "a world with no joint"
