"""What effects can do to a model, as `build` records it for `plan`."""

import math
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from refractal_mujoco.parts.bodies import is_dynamic, rails_of, why_immovable
from refractal_mujoco.parts.contacts import Contacts, colliding
from refractal_mujoco.parts.friction import why_no_friction
from refractal_mujoco.parts.lights import intensity_of, lights_of
from refractal_mujoco.parts.limits import Drives
from refractal_mujoco.parts.names import index_of, label, names_of

Facts = dict[str, Any]

_TURNING = "has slide joints that turn with another joint, so no shift in world axes is sure to fit"


def describe_model(model: Any, rendered: Sequence[str]) -> dict[str, Any]:
    def named(kind: str) -> dict[str, int]:
        return {name: index_of(model, kind, name) for name in names_of(model, kind)}

    def owners(*geoms: int) -> list[str]:
        return [label(model, "body", model.geom_bodyid[geom]) for geom in geoms]

    friction, collides, rails = _Frictions(model), colliding(model), rails_of(model)
    pairs = {name: (model.pair_geom1[i], model.pair_geom2[i]) for name, i in named("pair").items()}
    return {
        "actuators": _actuators(model),
        "bodies": {
            label(model, "body", body): {
                "dynamic": is_dynamic(model, body),
                "has_mass": bool(model.body_mass[body] > 0),
                **_movable(why_immovable(model, body), rails.get(body)),
                **friction.of_geoms(model.geom_bodyid == body),
            }
            for body in range(model.nbody)
        },
        "geoms": {
            name: {**friction.of_geoms(geom), "within": owners(geom)}
            for name, geom in named("geom").items()
            if collides[geom]
        },
        "pairs": {
            name: {
                **friction.of_pair(index_of(model, "pair", name)),
                "within": [*owners(*geoms), *(label(model, "geom", geom) for geom in geoms)],
            }
            for name, geoms in pairs.items()
        },
        "cameras": {
            name: {
                "rendered": name in rendered,
                **_fact("movable", why_camera_is_steered(model, index)),
            }
            for name, index in named("camera").items()
        },
        "lights": {
            name: {"lit": intensity_of(model, i) > 0} for name, i in lights_of(model).items()
        },
    }


def why_camera_is_steered(model: Any, camera: int) -> str | None:
    if model.cam_mode[camera] == int(mujoco.mjtCamLight.mjCAMLIGHT_FIXED):
        return None
    return 'follows a body, which overrides its pose unless the model gives it mode="fixed"'


def _fact(key: str, reason_against: str | None) -> Facts:
    return {key: False, f"{key}_reason": reason_against} if reason_against else {key: True}


def _actuators(model: Any) -> dict[str, Facts]:
    drives, found = Drives(model), {}
    for name, within in drives.names().items():
        drive = drives.named(name)
        found[name] = _fact("force_limited", drive.reason)
        if not drive.reason:
            found[name]["forcerange"] = list(drive.range)
        if math.isfinite(drive.most_factor):
            found[name]["most_factor"] = drive.most_factor
        if within:
            found[name]["within"] = within
    return found


def _movable(reason: str | None, rails: list[Facts] | None) -> Facts:
    if reason or rails is None:
        return _fact("movable", reason)
    return {"movable": True, "rails": rails} if rails else _fact("movable", _TURNING)


class _Frictions:
    """The geoms of a body that collide alike are asked about as one, a few at a time."""

    def __init__(self, model: Any) -> None:
        self._model = model
        paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
        traits = [model.geom_bodyid, model.geom_contype, model.geom_conaffinity, model.geom_condim]
        traits += [model.geom_priority, model.geom_friction[:, 0] > 0, paired * paired.cumsum()]
        _, leaders, kinds = np.unique(np.transpose(traits), True, True, axis=0)
        # For each surface: whether it touches, whether with friction, and its largest friction.
        found = np.zeros((3, model.ngeom + model.nflex))
        for geoms in np.array_split(leaders, len(leaders) // 64 + 1):
            contacts = Contacts(model, geoms.tolist())
            slides = contacts.has_friction.astype(float)
            rows = np.ones_like(slides), slides, slides * contacts.sliding
            for most, values in zip(found, rows, strict=True):
                np.maximum.at(most, contacts.first, values)
                np.maximum.at(most, contacts.second, values)
        self._most = found[:, leaders[kinds.ravel()]]

    def of_geoms(self, geoms: Any) -> Facts:
        own = self._most[:, geoms].reshape(3, -1)
        return self._facts(*own.max(axis=1, initial=0))

    def of_pair(self, pair: int) -> Facts:
        model = self._model
        return self._facts(1, model.pair_dim[pair] > 1, model.pair_friction[pair, :2].max())

    def _facts(self, touches: float, slides: float, largest: float) -> Facts:
        reason = why_no_friction(self._model, bool(touches), bool(slides))
        return _fact("friction", reason or (None if largest else "has a friction of 0"))
