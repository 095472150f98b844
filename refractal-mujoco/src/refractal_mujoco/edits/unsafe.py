"""The edits of a compiled model that only MuJoCo's compiler could make consistent."""

import re
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from refractal import RefractalError
from refractal_mujoco.edits import bounds
from refractal_mujoco.edits.snapshot import Changes
from refractal_mujoco.parts.contacts import colliding
from refractal_mujoco.parts.names import label

_LAYOUT = re.compile(
    r"\w+(adr|num|nnz|colind|parentid|rootid|weldid|treeid|jntid|mocapid|signature)"
    r"|(geom|jnt|dof)_bodyid|(jnt|wrap|sensor)_type|pair_geom[12]|wrap_objid|sensor_dim"
    r"|hfield_n(row|col)|tex_(height|width|nchannel)|bvh_(child|nodeid|depth)"
)
_IN_THE_FILE = "set it in the model file, with one scene for each variant"
_NOT_SIMPLE = (
    "the body was compiled for a diagonal inertia matrix, which this would not be; put an empty"
    " <body/> inside it in the model file"
)
_SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)
_SITE = int(mujoco.mjtWrap.mjWRAP_SITE)
_WRAPPED = [int(mujoco.mjtWrap.mjWRAP_SPHERE), int(mujoco.mjtWrap.mjWRAP_CYLINDER)]

# A field, what of it was edited if that has a name, and the cause with its remedy.
Faults = Iterator[tuple[str, str, str]]


def refusal(field: str, element: str, reason: str) -> RefractalError:
    place = f"{field} of {element}" if element else field
    return RefractalError(f"the edit of the model's {place} is refused: {reason}")


def refuse_unsafe(model: Any, changes: Changes) -> None:
    for faults in (_of_values, _of_geoms, _of_meshes, _of_simple_bodies):
        for fault in faults(model, changes):
            raise refusal(*fault)


def _of_values(model: Any, changes: Changes) -> Faults:
    for field, (now, _) in changes.arrays.items():
        if _LAYOUT.fullmatch(field):
            yield field, "", f"it is part of how the model is laid out; {_IN_THE_FILE}"
        elif field in ("mesh_scale", "mesh_pos", "mesh_quat"):
            yield field, "", f"only the compiler applies it; {_IN_THE_FILE}"
        elif now.dtype.kind == "f" and np.isnan(now).any():
            yield field, "", "it is now NaN; write a number"
        elif field in ("body_mass", "body_inertia", "hfield_size") and now.min() < 0:
            yield field, "", f"it is now {now.min():g}; it cannot be negative"
        elif field == "hfield_data" and not 0 <= now.min() <= now.max() <= 1:
            yield field, "", "heights must be from 0 to 1; hfield_size scales them to metres"
    for actuator in changes.rows("actuator_dyntype"):
        if not all(kinds[actuator] for kinds in changes.arrays["actuator_dyntype"]):
            reason = f"that would add or remove an activation; {_IN_THE_FILE}"
            yield "actuator_dyntype", f"actuator {label(model, 'actuator', actuator)}", reason


def _of_geoms(model: Any, changes: Changes) -> Faults:
    for geom in changes.rows("geom_type", "geom_size"):
        kind, name = int(model.geom_type[geom]), f"geom {label(model, 'geom', geom)}"
        was = int(changes.old("geom_type")[geom])
        if kind != was and (
            {kind, was} - bounds.SOLIDS.keys()
            or geom in model.wrap_objid[np.isin(model.wrap_type, _WRAPPED)]
        ):
            yield "geom_type", name, f"more than its size goes with that shape; {_IN_THE_FILE}"
        elif kind in bounds.MESHES:
            yield "geom_size", name, f"a mesh has no size but its scale; {_IN_THE_FILE}"
        elif kind == bounds.HEIGHT_FIELD and not changes.rows("hfield_size"):
            yield "geom_size", name, "a height field ignores it; edit hfield_size"
        elif (model.geom_size[geom, : bounds.SOLIDS.get(kind, 0)] <= 0).any():
            yield "geom_size", name, f"it is now {model.geom_size[geom]}; a size must be above 0"
        elif bounds.ARE_LEFT_STALE and model.geom_fluid[geom, 0]:
            reason = "its added mass in the fluid would not follow; use MuJoCo 3.16 or newer"
            yield "geom_size", name, reason


def _of_meshes(model: Any, changes: Changes) -> Faults:
    shapes = [field for field in ("mesh_vert", "mesh_face") if field in changes.arrays]
    if not (shapes or changes.rows("geom_dataid", "geom_contype", "geom_conaffinity")):
        return
    edited = {
        int(np.searchsorted(getattr(model, f"{field}adr"), row, "right")) - 1: field
        for field in shapes
        for row in changes.rows(field)
    }
    swapped = changes.rows("geom_dataid")
    for geom in np.flatnonzero(colliding(model) & np.isin(model.geom_type, bounds.MESHES)).tolist():
        mesh, name = int(model.geom_dataid[geom]), f"geom {label(model, 'geom', geom)}"
        if field := "geom_dataid" if geom in swapped else edited.get(mesh):
            yield field, name, f"it collides by a hull that the compiler makes; {_IN_THE_FILE}"
        if geom in changes.rows("geom_contype", "geom_conaffinity") and not (
            model.mesh_graphadr[mesh] >= 0 or model.geom_type[geom] != bounds.MESHES[0]
        ):
            reason = (
                "its mesh has no hull; let it collide in the model file, and turn that off here"
            )
            yield "geom_contype", name, reason


def _of_simple_bodies(model: Any, changes: Changes) -> Faults:
    """MuJoCo keeps only the diagonal of such a body's inertia, and has no room for the rest."""
    touched = [
        *((field, body) for field in ("body_ipos", "body_iquat") for body in changes.rows(field)),
        *((f, model.jnt_bodyid[j]) for f in ("jnt_pos", "jnt_axis") for j in changes.rows(f)),
    ]
    for tendon in changes.rows("tendon_armature"):
        wraps = slice(first := model.tendon_adr[tendon], first + model.tendon_num[tendon])
        sites = model.wrap_objid[wraps][model.wrap_type[wraps] == _SITE]
        touched += [("tendon_armature", body) for body in model.site_bodyid[sites]]
    for field, body in touched:
        only_slides = (model.jnt_type[model.jnt_bodyid == body] == _SLIDE).all()
        stays_diagonal = field != "tendon_armature" and (
            model.body_dofnum[body] < 2 or (only_slides and field != "jnt_axis")
        )
        is_simple = model.body_dofnum[body] and model.dof_simplenum[model.body_dofadr[body]]
        if is_simple and not stays_diagonal:
            yield field, f"body {label(model, 'body', body)}", _NOT_SIMPLE
