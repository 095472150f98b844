"""Scenario parameters, `NAME.field`: checked, written for many lanes at once, and read back."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from refractal import Floats, Parameter, RefractalError, finite_number, naming_parameters
from refractal_isaac.parts.named import Parts, numbers

_AXES = ("x", "y", "z")
# In the order in which they are written.
_FIELDS = ("mass", "qpos", *_AXES, "yaw")

Settings = dict[Parameter, dict[int, float]]


def gather(parts: Parts, params: Mapping[int, Mapping[str, Any]]) -> Settings:
    """From each lane's parameters to each parameter's lanes."""
    by_key: dict[str, dict[int, Any]] = defaultdict(dict)
    for lane, own in params.items():
        for key, value in own.items():
            by_key[key][lane] = value
    settings: Settings = {}
    for key, values in by_key.items():
        with naming_parameters(key):
            parameter = Parameter.parse(key)
            settings[parameter] = {lane: finite_number(value) for lane, value in values.items()}
            if parameter.field not in _fields_of(parts, parameter.name):
                names = {*parts.joints, *parts.bodies}
                raise parameter.unknown(
                    Parameter.of(name, field) for name in names for field in _fields_of(parts, name)
                )
    order = sorted(settings, key=lambda each: (_FIELDS.index(each.field), each.key))
    return {parameter: settings[parameter] for parameter in order}


def apply(parts: Parts, settings: Settings) -> None:
    """Write every setting, and refuse one that does not then read back."""
    each = [(*p, list(own), np.array([*own.values()], float)) for p, own in settings.items()]
    for key, name, field, lanes, values in each:
        with naming_parameters(key):
            _write(parts, name, field, lanes, values)
    for key, name, field, lanes, values in each:
        with naming_parameters(key):
            off = _read(parts, name, field)[lanes] - values
            off = (off + math.pi) % math.tau - math.pi if field == "yaw" else off
            if not (abs(off) <= 1e-5 + 1e-5 * abs(values)).all():
                raise RefractalError(f"it reads back {abs(off).max():g} from what was written")


def _fields_of(parts: Parts, name: str) -> list[str]:
    fields = ["qpos"] * (name in parts.joints)
    if body := parts.bodies.get(name):
        fields += ["mass"] * body.dynamic + [*_AXES, "yaw"] * body.root
    return fields


def _write(parts: Parts, name: str, field: str, lanes: list[int], values: Floats) -> None:
    if field == "mass":
        parts.write_masses(parts.body(name), lanes, values)
    elif field == "qpos":
        asset, place, _ = parts.joint(name)
        low, high = numbers(asset.data.joint_pos_limits.torch[lanes[0], place])
        for value in (values.min(), values.max()):
            if not low - 1e-6 <= value <= high + 1e-6:
                raise RefractalError(f"{value:g} is outside the joint's range, [{low:g}, {high:g}]")
        ids, position = parts.ids(lanes), parts.tensor(values[:, None])
        where = {"env_ids": ids, "joint_ids": parts.ids([place])}
        asset.write_joint_position_to_sim_index(position=position, **where)
        asset.actuators.target_command.set_position_index(value=position, **where)
    else:
        poses = parts.poses(body := parts.body(name))[lanes]
        if field == "yaw":
            half = (values - _yaw(poses)) / 2
            w, x, y, z = poses[:, 3:].T
            turned = np.cos(half) * [w, x, y, z] + np.sin(half) * [-z, -y, x, w]
            poses[:, 3:] = turned.T
        else:
            poses[:, _AXES.index(field)] = values
        parts.write_poses(body, lanes, poses)


def _read(parts: Parts, name: str, field: str) -> Floats:
    if field == "mass":
        return parts.masses(parts.body(name))
    if field == "qpos":
        asset, place, _ = parts.joint(name)
        return numbers(asset.data.joint_pos.torch[:, place])
    poses = parts.poses(parts.body(name))
    return _yaw(poses) if field == "yaw" else poses[:, _AXES.index(field)]


def _yaw(poses: Floats) -> Floats:
    w, x, y, z = poses[:, 3:].T
    return np.asarray(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))
