"""After an edit of a compiled model, bringing up to date all that MuJoCo derives from it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np

from refractal import RefractalError
from refractal_mujoco.edits import bounds
from refractal_mujoco.edits.snapshot import Changes, Snapshot
from refractal_mujoco.edits.unsafe import refusal, refuse_unsafe
from refractal_mujoco.parts.bodies import free_joint, refresh_constants
from refractal_mujoco.parts.state import derive_data, put_state, state_of

_WELD, _BODY = int(mujoco.mjtEq.mjEQ_WELD), int(mujoco.mjtObj.mjOBJ_BODY)
# Within a weld's `eq_data`. Newer releases end that with a flag for a pose that is derived.
_WELD_POSE, _WELD_TURN, _WELD_FLAG = slice(3, 10), slice(6, 10), slice(11, None)
# The fields from which a constant is derived, or with which a reset fills the data.
_SOURCES = re.compile(
    r"qpos0|qpos_spring|body_(i?pos|i?quat|mass|inertia|gravcomp)|jnt_(pos|axis)|dof_armature"
    r"|geom_(type|dataid|size|pos|quat|contype|conaffinity|margin|gap|surfacevel|adhesion)"
    r"|(site|cam|light)_(pos|quat|dir|mode|bodyid|targetbodyid)|hfield_size|pair_adhesion"
    r"|eq_(data|type|obj1id|obj2id|objtype|active0)|tendon_(stiffness|damping|armature)\w*|wrap_prm"
    r"|actuator_(gear|cranklength|trn\w+|armature|damping\w*)|(key|flex)_\w+|opt\.enableflags"
)
_UNITS = ("body_quat", "body_iquat", "geom_quat", "site_quat", "cam_quat", "jnt_axis", "light_dir")
_LIMITS = {
    "jnt_range": "jnt_limited",
    "jnt_actfrcrange": "jnt_actfrclimited",
    "tendon_range": "tendon_limited",
    "tendon_actfrcrange": "tendon_actfrclimited",
    "actuator_ctrlrange": "actuator_ctrllimited",
    "actuator_forcerange": "actuator_forcelimited",
    "actuator_actrange": "actuator_actlimited",
}


@contextmanager
def editing(model: Any, data: Any) -> Iterator[None]:
    """Edit an `MjModel` inside this block, and what MuJoCo derives from it follows at the end.

    `data` keeps its state, its sleeping bodies wake, and `mj_forward` is run on it. An edit that
    cannot be made consistent is taken back, and raises `RefractalError`.
    """
    edits = Edits(model, snapshot := Snapshot(model))
    try:
        edits.begin()
        yield
        is_derived_anew = edits.finish()
    except BaseException:
        snapshot.restore()
        raise
    if is_derived_anew:
        # With sleeping enabled, only a reset places static bodies.
        state, warnings = state_of(model, data), data.warning.number.copy()
        mujoco.mj_resetData(model, data)
        if hasattr(data, "tree_asleep"):
            data.tree_asleep[data.tree_asleep >= 0] = -1 - mujoco.mjMINAWAKE
        put_state(model, data, state)
        data.warning.number[:] = warnings
    derive_data(model, data)


class Edits:
    """Made while a model is as in `snapshot`. `begin` and `finish` then go around each edit."""

    def __init__(self, model: Any, snapshot: Snapshot) -> None:
        self._model, self._snapshot = model, snapshot
        self._scratch = mujoco.MjData(model)
        self._mark = model.body_invweight0[0]
        # A model does not say which of these were left to the compiler, but their values do.
        welds = np.flatnonzero((model.eq_type == _WELD) & (model.eq_objtype == _BODY)).tolist()
        self._welds = [weld for weld in welds if self._is_welded_as_it_lies(weld)]
        self._springs = (model.tendon_lengthspring == self._slack_lengths()).all(axis=1)

    def begin(self) -> None:
        # To physics this is the 0 that it was. If the sign goes, `mj_setConst` has been called.
        self._mark[0] = -0.0

    def finish(self) -> bool:
        """Returns whether constants were derived anew, after which data needs a reset."""
        model, has_derived = self._model, math.copysign(1, self._mark[0]) > 0
        self._mark[0] += 0.0
        changes = self._snapshot.changes()
        if not changes.arrays and not changes.scalars:
            return False
        refuse_unsafe(model, changes)
        _turn_on_limits(model, changes)
        if not any(map(_SOURCES.fullmatch, [*changes.arrays, *changes.scalars])):
            return False
        _normalize(changes)
        # A derived value that was written stays, unless an earlier `mj_setConst` may have done it.
        written = [
            (now, mask := now != old, now[mask])
            for field, (now, old) in changes.arrays.items()
            if not (has_derived or _SOURCES.fullmatch(field) or field.startswith(("tex_", "mesh_")))
        ]
        _move_starts(model, changes)
        _drop_shortcuts(model, changes)
        _fit_bounds(model, changes)
        self._derive(changes, has_derived)
        for now, mask, values in written:
            now[mask] = values
        return True

    def _derive(self, changes: Changes, has_derived: bool) -> None:
        model = self._model
        for weld in self._welds:
            values, old = model.eq_data[weld], changes.old("eq_data")[weld]
            if np.allclose(values[_WELD_POSE], old[_WELD_POSE], rtol=0, atol=1e-12):
                if not values[_WELD_FLAG].size:
                    values[_WELD_TURN] = 0  # which asks `mj_setConst` for the pose
            elif not (has_derived and changes.rows("body_pos", "body_quat", "qpos0")):
                values[_WELD_FLAG] = 0
        try:
            refresh_constants(model, self._scratch)
        except mujoco.FatalError as error:
            fields = ", ".join(filter(_SOURCES.fullmatch, changes.arrays))
            raise RefractalError(f"MuJoCo refuses the edit of {fields}: {error}") from error
        if self._springs.any():
            follows = self._springs.copy()
            follows[changes.rows("tendon_lengthspring")] = False
            model.tendon_lengthspring[follows] = self._slack_lengths()[follows]
        if changes.rows("body_gravcomp") and model.body_gravcomp.any() and not model.ngravcomp:
            reason = 'this MuJoCo ignores it unless the model file gives a body gravcomp="1e-12"'
            raise refusal("body_gravcomp", "", reason)

    def _posed(self, qpos: Any) -> Any:
        mujoco.mj_resetData(self._model, data := self._scratch)
        data.qpos = qpos
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon):
            stage(self._model, data)
        return data

    def _slack_lengths(self) -> Any:
        return self._posed(self._model.qpos_spring).ten_length[:, None]

    def _is_welded_as_it_lies(self, weld: int) -> bool:
        model = self._model
        values, first, second = model.eq_data[weld], model.eq_obj1id[weld], model.eq_obj2id[weld]
        if values[_WELD_FLAG].size:
            return bool(values[_WELD_FLAG].any())
        data, turned = self._posed(model.qpos0), np.empty(4)
        anchors = [
            data.xpos[body] + data.xmat[body].reshape(3, 3) @ anchor
            for body, anchor in ((first, values[3:6]), (second, values[:3]))
        ]
        mujoco.mju_mulQuat(turned, data.xquat[first], values[_WELD_TURN])
        gaps = np.concatenate([anchors[0] - anchors[1], turned - data.xquat[second]])
        return bool(np.abs(gaps).max() < 1e-12)


def _turn_on_limits(model: Any, changes: Changes) -> None:
    """As in a model file, a range where there was none is a limit."""
    for field in _LIMITS.keys() & changes.arrays.keys():
        now, old = changes.arrays[field]
        getattr(model, _LIMITS[field])[(now[:, 0] < now[:, 1]) & ~old.any(axis=1)] = True


def _normalize(changes: Changes) -> None:
    for field in _UNITS:
        for row in changes.rows(field):
            vector = changes.arrays[field][0][row]
            if not (length := np.linalg.norm(vector)):
                raise refusal(field, f"#{row}", "it is all zeros; give it a length of 1")
            if abs(length - 1) > 1e-14:
                vector /= length


def _move_starts(model: Any, changes: Changes) -> None:
    """A free or mocap body is placed by the state, whose defaults the compiler takes from it."""
    for body in changes.rows("body_pos", "body_quat"):
        if (joint := free_joint(model, body)) is not None:
            span = slice(model.jnt_qposadr[joint], model.jnt_qposadr[joint] + 7)
            for field in ("qpos0", "qpos_spring"):
                if ((now := getattr(model, field)[span]) == changes.old(field)[span]).all():
                    now[:] = *model.body_pos[body], *model.body_quat[body]
    # So it fills what a keyframe leaves out.
    mocaps = model.body_mocapid >= 0
    for keys, field, part in (
        (model.key_qpos, "qpos0", slice(None)),
        (model.key_mpos, "body_pos", mocaps),
        (model.key_mquat, "body_quat", mocaps),
    ):
        if not keys.size:
            continue
        left_out = (keys == changes.old(field)[part].ravel()).all(axis=1)
        keys[left_out] = getattr(model, field)[part].ravel()


def _drop_shortcuts(model: Any, changes: Changes) -> None:
    """Flags that let MuJoCo skip a transform, as long as frames lie where they were compiled."""
    inertial = changes.rows("body_ipos", "body_iquat")
    model.body_sameframe[inertial] = model.body_simple[inertial] = 0
    model.body_simple[model.jnt_bodyid[changes.rows("jnt_pos", "jnt_axis")]] = 0
    for kind in ("geom", "site"):
        flags = getattr(model, f"{kind}_sameframe")
        flags[changes.rows(f"{kind}_pos", f"{kind}_quat")] = 0
        if inertial:
            flags[np.isin(getattr(model, f"{kind}_bodyid"), inertial)] = 0


def _fit_bounds(model: Any, changes: Changes) -> None:
    masked = changes.rows("geom_contype", "geom_conaffinity")
    for geom in masked:
        body = model.geom_bodyid[geom]
        leaves = model.bvh_nodeid[bounds.tree_of(model, body)]
        # The tree has no room for one more. Without a tree, every geom of the body is tried.
        if (model.geom_contype[geom] or model.geom_conaffinity[geom]) and geom not in leaves:
            model.body_bvhadr[body], model.body_bvhnum[body] = -1, 0
    if not bounds.ARE_LEFT_STALE:
        return
    resized = changes.rows("geom_type", "geom_size", "geom_dataid")
    if changes.rows("hfield_size"):
        resized += np.flatnonzero(model.geom_type == bounds.HEIGHT_FIELD).tolist()
    for geom in resized:
        bounds.fit_geom(model, geom)
    geoms = masked + resized + changes.rows("geom_pos", "geom_quat", "geom_margin", "geom_gap")
    for body in {*model.geom_bodyid[geoms].tolist(), *changes.rows("body_ipos", "body_iquat")}:
        bounds.fit_body(model, body)
