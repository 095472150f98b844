"""Scenario parameters, `NAME.field`: checked, written for many lanes at once, and read back."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from refractal import RefractalError, did_you_mean
from refractal_isaac.parts import Floats, Parts, numbers

_AXES = ("x", "y", "z")
# In the order in which they are written.
_FIELDS = ("mass", "qpos", *_AXES, "yaw")

Settings = dict[str, dict[int, float]]


def gather(parts: Parts, params: Mapping[int, Mapping[str, Any]]) -> Settings:
    """From each lane's parameters to each parameter's lanes."""
    settings: Settings = defaultdict(dict)
    for lane, own in params.items():
        for key, value in own.items():
            if type(value) not in (int, float) or not math.isfinite(value):
                raise RefractalError(f"parameter {key}: expected a finite number, not {value!r}")
            settings[key][lane] = value
    known = [f"{name}.qpos" for name in parts.joints] + [
        f"{name}.{field}"
        for name, body in parts.bodies.items()
        for field in (*["mass"] * body.dynamic, *(*_AXES, "yaw") * body.root)
    ]
    for key in settings:
        if key not in known:
            raise RefractalError(f"parameter {key}: nothing consumes it{did_you_mean(key, known)}")
    order = sorted(settings, key=lambda key: (_FIELDS.index(key.rpartition(".")[2]), key))
    return {key: settings[key] for key in order}


def apply(parts: Parts, settings: Settings) -> None:
    each = [(key, list(own), np.array([*own.values()], float)) for key, own in settings.items()]
    for key, lanes, values in each:
        with _blaming(key) as (name, field):
            _write(parts, name, field, lanes, values)
    for key, lanes, values in each:
        with _blaming(key) as (name, field):
            off = _read(parts, name, field)[lanes] - values
            off = (off + math.pi) % math.tau - math.pi if field == "yaw" else off
            if not (abs(off) <= 1e-5 + 1e-5 * abs(values)).all():
                raise RefractalError(f"it reads back {abs(off).max():g} from what was written")


@contextmanager
def _blaming(key: str) -> Iterator[tuple[str, str]]:
    name, _, field = key.rpartition(".")
    try:
        yield name, field
    except RefractalError as error:
        raise RefractalError(f"parameter {key}: {error}") from None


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
