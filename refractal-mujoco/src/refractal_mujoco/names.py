"""From the names in a model to its indices, and back."""

from typing import Any

import mujoco

from refractal import RefractalError, did_you_mean

KINDS = {
    "body": int(mujoco.mjtObj.mjOBJ_BODY),
    "joint": int(mujoco.mjtObj.mjOBJ_JOINT),
    "geom": int(mujoco.mjtObj.mjOBJ_GEOM),
    "pair": int(mujoco.mjtObj.mjOBJ_PAIR),
    "actuator": int(mujoco.mjtObj.mjOBJ_ACTUATOR),
    "camera": int(mujoco.mjtObj.mjOBJ_CAMERA),
    "light": int(mujoco.mjtObj.mjOBJ_LIGHT),
    "keyframe": int(mujoco.mjtObj.mjOBJ_KEY),
}
_NAME_TABLES = {
    "body": "name_bodyadr",
    "joint": "name_jntadr",
    "geom": "name_geomadr",
    "pair": "name_pairadr",
    "actuator": "name_actuatoradr",
    "camera": "name_camadr",
    "light": "name_lightadr",
    "keyframe": "name_keyadr",
}


def find(model: Any, kind: str, name: str) -> int | None:
    """The index of the element with this name or, for `#3`, with this number."""
    index: int = mujoco.mj_name2id(model, KINDS[kind], name)
    if index >= 0:
        return index
    is_number = name.startswith("#") and name[1:].isdecimal()
    count = len(getattr(model, _NAME_TABLES[kind]))
    return int(name[1:]) if is_number and int(name[1:]) < count else None


def index_of(model: Any, kind: str, name: str) -> int:
    """The index of a named element. An unknown name is refused with the nearest one."""
    if (index := find(model, kind, name)) is None:
        hint = did_you_mean(name, names_of(model, kind))
        raise RefractalError(f"the model has no {kind} named {name!r}{hint}")
    return index


def names_of(model: Any, kind: str) -> list[str]:
    """The names of one kind of element, without the elements that have none."""
    count = len(getattr(model, _NAME_TABLES[kind]))
    return [name for i in range(count) if (name := mujoco.mj_id2name(model, KINDS[kind], i))]


def label(model: Any, kind: str, index: int) -> str:
    """An element's name, or its number when it has none."""
    return mujoco.mj_id2name(model, KINDS[kind], index) or f"#{index}"
