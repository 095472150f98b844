"""What effects can do to a model, as `build` records it for `plan`."""

from collections.abc import Iterator, Sequence
from typing import Any

import mujoco

from refractal_mujoco.bodies import is_dynamic, why_immovable
from refractal_mujoco.friction import why_unscalable
from refractal_mujoco.lights import intensity_of
from refractal_mujoco.names import index_of, names_of


def describe_model(model: Any, rendered: Sequence[str]) -> dict[str, Any]:
    def named(kind: str) -> Iterator[tuple[str, int]]:
        return ((name, index_of(model, kind, name)) for name in names_of(model, kind))

    return {
        "actuators": {
            name: {
                "force_limited": bool(model.actuator_forcelimited[index]),
                "forcerange": model.actuator_forcerange[index].tolist(),
            }
            for name, index in named("actuator")
        },
        "bodies": {
            name: {
                "dynamic": is_dynamic(model, index),
                "has_mass": bool(model.body_mass[index] > 0),
                **_fact("movable", why_immovable(model, index)),
                **_fact("friction", why_unscalable(model, index)),
            }
            for name, index in named("body")
        },
        "cameras": {
            name: {
                "rendered": name in rendered,
                **_fact("movable", why_camera_is_steered(model, index)),
            }
            for name, index in named("camera")
        },
        "lights": {name: {"lit": intensity_of(model, index) > 0} for name, index in named("light")},
    }


def why_camera_is_steered(model: Any, camera: int) -> str | None:
    if model.cam_mode[camera] == int(mujoco.mjtCamLight.mjCAMLIGHT_FIXED):
        return None
    return 'follows a body, which overrides its pose unless the model gives it mode="fixed"'


def _fact(key: str, reason_against: str | None) -> dict[str, Any]:
    return {key: False, f"{key}_reason": reason_against} if reason_against else {key: True}
