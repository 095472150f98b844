"""What collision detection derives from geoms, for releases whose `mj_setConst` leaves it stale."""

from typing import Any

import mujoco
import numpy as np

from refractal import Floats

_GEOM = mujoco.mjtGeom
_SPHERE, _CAPSULE, _CYLINDER = map(
    int, (_GEOM.mjGEOM_SPHERE, _GEOM.mjGEOM_CAPSULE, _GEOM.mjGEOM_CYLINDER)
)
_ELLIPSOID, _BOX = int(_GEOM.mjGEOM_ELLIPSOID), int(_GEOM.mjGEOM_BOX)
HEIGHT_FIELD = int(_GEOM.mjGEOM_HFIELD)
MESHES = [int(_GEOM.mjGEOM_MESH), int(_GEOM.mjGEOM_SDF)]
# The shapes that a size describes wholly, and how many of its numbers each reads.
SOLIDS = {_SPHERE: 1, _CAPSULE: 2, _CYLINDER: 2, _ELLIPSOID: 3, _BOX: 3}
ARE_LEFT_STALE = mujoco.mj_version() < 3_016_000


def fit_geom(model: Any, geom: int) -> None:
    """The sphere and the box around a geom. Those of a plane or a mesh do not follow its size."""
    kind, size = int(model.geom_type[geom]), model.geom_size[geom]
    if kind == HEIGHT_FIELD:
        x, y, top, base = model.hfield_size[model.geom_dataid[geom]]
        size[:] = x, y, top / 4 + base / 2
        model.geom_aabb[geom] = 0, 0, (top - base) / 2, x, y, (top + base) / 2
        model.geom_rbound[geom] = np.linalg.norm([x, y, max(top, base)])
    elif kind in SOLIDS:
        radius, half, _ = size
        box, reach = {
            _SPHERE: ((radius, radius, radius), radius),
            _CAPSULE: ((radius, radius, radius + half), radius + half),
            _CYLINDER: ((radius, radius, half), np.hypot(radius, half)),
            _ELLIPSOID: (size, size.max()),
            _BOX: (size, np.linalg.norm(size)),
        }[kind]
        model.geom_aabb[geom], model.geom_rbound[geom] = (0, 0, 0, *box), reach


def fit_body(model: Any, body: int) -> None:
    """A body's collision masks and margin, and the tree of boxes in its inertial frame."""
    own = model.geom_bodyid == body
    model.body_contype[body] = np.bitwise_or.reduce(model.geom_contype[own])
    model.body_conaffinity[body] = np.bitwise_or.reduce(model.geom_conaffinity[own])
    model.body_margin[body] = (model.geom_margin + model.geom_gap)[own].max(initial=0)
    nodes = tree_of(model, body)
    geoms, children = model.bvh_nodeid[nodes], model.bvh_child[nodes]
    low, high = np.empty((2, len(geoms), 3))
    # A node's children come after it.
    for node in reversed(range(len(geoms))):
        if geoms[node] >= 0:
            low[node], high[node] = _corners(model, body, geoms[node])
        else:
            low[node], high[node] = low[children[node]].min(0), high[children[node]].max(0)
    model.bvh_aabb[nodes] = np.hstack([high + low, high - low]) / 2


def tree_of(model: Any, body: int) -> slice:
    """A body's nodes among the bounding volumes."""
    first = max(int(model.body_bvhadr[body]), 0)
    return slice(first, first + int(model.body_bvhnum[body]))


def _corners(model: Any, body: int, geom: int) -> tuple[Floats, Floats]:
    to_inertial, turn = _matrix(model.body_iquat[body]).T, _matrix(model.geom_quat[geom])
    middle, half = model.geom_aabb[geom].reshape(2, 3)
    middle = to_inertial @ (turn @ middle + model.geom_pos[geom] - model.body_ipos[body])
    half = np.abs(to_inertial @ turn) @ half
    return middle - half, middle + half


def _matrix(quat: Floats) -> Floats:
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)
