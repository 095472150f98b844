"""The calls through which predicates, extractors and effects reach a MuJoCo world."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from refractal import RefractalError, did_you_mean
from refractal_mujoco.bodies import displace, why_immovable, write_mass
from refractal_mujoco.capabilities import describe_model, why_camera_is_steered
from refractal_mujoco.friction import colliding_geoms, why_unscalable, write_friction
from refractal_mujoco.lights import intensity_of, scale_light
from refractal_mujoco.names import KINDS, index_of, names_of
from refractal_mujoco.poses import present_pose

_TARGETS = ("body", "actuator", "camera", "light")


class MujocoPrimitives:
    """World primitives for any class that has an `MjModel` as `model` and an `MjData` as `data`.

    Both are read on every call, so they may be properties of a simulator that replaces them.
    """

    model: Any
    data: Any

    @property
    def rendered_cameras(self) -> Sequence[str]:
        """The cameras whose images are in the observation. A class with images overrides it."""
        return ()

    def scene_capabilities(self, scene: object) -> dict[str, Any]:
        """What can be done to each named actuator, body, camera and light."""
        return describe_model(self.model, self.rendered_cameras)

    def resolve(self, name: str) -> tuple[str, int]:
        """The kind and index of a body, actuator, camera or light, looked for in that order."""
        model = self.model
        for kind in _TARGETS:
            if (index := mujoco.mj_name2id(model, KINDS[kind], name)) >= 0:
                return kind, index
        hint = did_you_mean(name, [known for kind in _TARGETS for known in names_of(model, kind)])
        raise RefractalError(
            f"the model has no body, actuator, camera or light named {name!r}{hint}"
        )

    def get_body_pose(self, name: str) -> list[float]:
        """The body's frame in the world, as `[x, y, z, qw, qx, qy, qz]`."""
        return present_pose(self, index_of(self.model, "body", name))

    def set_body_pose(self, name: str, pose: Sequence[float]) -> None:
        """Move a body through its free joint, slide joints or mocap. A position keeps its turn."""
        model, data = self.model, self.data
        body = index_of(model, "body", name)
        if reason := why_immovable(model, body):
            raise RefractalError(f"body {name} {reason}")
        mujoco.mj_kinematics(model, data)
        displace(model, data, body, *_position_and_quat(pose, data.xquat[body]))

    def get_applied_wrench(self, name: str) -> list[float]:
        """Force and then torque, in the world's axes, at the body's centre of mass."""
        return list(self.data.xfrc_applied[index_of(self.model, "body", name)].tolist())

    def apply_force(self, name: str, wrench: Sequence[float]) -> None:
        """Replace the wrench on a body. It acts until it is replaced again."""
        self.data.xfrc_applied[index_of(self.model, "body", name)] = _numbers("wrench", wrench, 6)

    def get_actuator_limit(self, name: str) -> float | None:
        """The most force that the actuator may exert in either direction, or None if unlimited."""
        model = self.model
        actuator = index_of(model, "actuator", name)
        if not model.actuator_forcelimited[actuator]:
            return None
        return float(np.abs(model.actuator_forcerange[actuator]).max())

    def scale_actuator(self, name: str, factor: float) -> None:
        """Multiply both ends of the force range as it is now."""
        if self.get_actuator_limit(name) is not None:
            self.model.actuator_forcerange[index_of(self.model, "actuator", name)] *= factor

    def get_body_mass(self, name: str) -> float:
        return float(self.model.body_mass[index_of(self.model, "body", name)])

    def set_body_mass(self, name: str, mass: float) -> None:
        """The inertia changes in proportion."""
        write_mass(self.model, index_of(self.model, "body", name), mass)

    def get_friction(self, name: str) -> list[float]:
        """The sliding friction of each of the body's own geoms that can collide."""
        model = self.model
        geoms = colliding_geoms(model, index_of(model, "body", name))
        return list(model.geom_friction[geoms, 0].tolist())

    def set_friction(self, name: str, friction: Sequence[float]) -> None:
        """Refused unless contacts use the values that `get_friction` gives, before and after."""
        model = self.model
        body = index_of(model, "body", name)
        if reason := why_unscalable(model, body):
            raise RefractalError(f"body {name} {reason}")
        values = _numbers("friction", friction, len(colliding_geoms(model, body)))
        write_friction(model, {body: values.tolist()})

    def get_camera_pose(self, name: str) -> list[float]:
        """`[x, y, z, qw, qx, qy, qz]` in the frame of the body that carries the camera."""
        model = self.model
        camera = index_of(model, "camera", name)
        return [*model.cam_pos[camera].tolist(), *model.cam_quat[camera].tolist()]

    def set_camera_pose(self, name: str, pose: Sequence[float]) -> None:
        model = self.model
        camera = index_of(model, "camera", name)
        if reason := why_camera_is_steered(model, camera):
            raise RefractalError(f"camera {name} {reason}")
        position, quat = _position_and_quat(pose, model.cam_quat[camera])
        model.cam_pos[camera], model.cam_quat[camera] = position, quat
        mujoco.mj_camlight(model, self.data)

    def get_light_intensity(self, name: str) -> float:
        """The sum of the light's diffuse, specular and ambient colours, averaged over RGB."""
        return intensity_of(self.model, index_of(self.model, "light", name))

    def set_light_intensity(self, name: str, intensity: float) -> None:
        """Scale all three colours alike."""
        if (now := self.get_light_intensity(name)) != intensity:
            light = index_of(self.model, "light", name)
            scale_light(self.model, light, intensity / now if now else 1.0)


def _numbers(noun: str, values: Sequence[float], *sizes: int) -> NDArray[np.float64]:
    array = np.array(values, float)
    if array.ndim != 1 or len(array) not in sizes or not np.isfinite(array).all():
        wanted = " or ".join(map(str, sizes))
        raise RefractalError(f"a {noun} must be {wanted} finite numbers, not {values!r}")
    return array


def _position_and_quat(pose: Sequence[float], current: Any) -> tuple[Any, Any]:
    values = _numbers("pose", pose, 3, 7)
    quat = values[3:] if len(values) == 7 else current.copy()
    if abs((length := np.linalg.norm(quat)) - 1) > 0.01:
        raise RefractalError(f"the quaternion's length is {length:g}; it must be 1")
    # Dividing one that is a unit already could move its last bits.
    return values[:3], quat if abs(length - 1) < 1e-12 else quat / length
