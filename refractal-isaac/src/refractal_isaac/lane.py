"""One lane as a `world`, with the primitives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from refractal import Floats, RefractalError, Undo
from refractal_isaac.parts.named import Body
from refractal_isaac.simulations.base import Simulation

_IMMOVABLE = "is placed by its joints; only a rigid object or an articulation's root can be moved"


class Lane:
    """`scene` and `env` are Isaac Lab's, for all lanes; this one is their row `index`."""

    transform_observation = True

    def __init__(self, simulation: Simulation, index: int) -> None:
        self._simulation, self._parts = simulation, simulation.parts
        self.index, self.scene, self.env = index, simulation.scene, simulation.env
        self.step_sec = simulation.step_sec

    @property
    def episode_return(self) -> float:
        return float(self._simulation.returns[self.index])

    def state(self) -> Floats:
        return np.array(self._simulation.whole_states()[self.index])

    def resting_action(self) -> list[float]:
        return self._simulation.resting_action(self.index)

    def scene_capabilities(self, scene: object) -> dict[str, Any]:
        simulation, parts, frictions = self._simulation, self._parts, self._simulation.frictions
        return {
            "actuators": {
                name: _facts(force_limited=simulation.limit(joint).why_none)
                for name, joint in parts.driven.items()
            },
            "bodies": {
                name: {"dynamic": body.dynamic}
                | _facts(
                    movable=None if body.root else _IMMOVABLE,
                    has_mass=parts.why_no_mass(body),
                    friction=frictions.why_none(name),
                )
                for name, body in parts.bodies.items()
            },
            "geoms": {
                name: _facts(friction=frictions.why_none(name)) for name in frictions.scenery
            },
            "cameras": {name: {"rendered": True, "movable": False} for name in simulation.cameras},
            "alternatives": {"camera": list(simulation.cameras)},
        }

    def resolve(self, name: str) -> tuple[str, int]:
        if name in self._parts.driven and name not in self._parts.bodies:
            return "actuator", self._parts.actuator(name).place
        if name in (scenery := self._simulation.frictions.scenery):
            return "geom", scenery.index(name)
        return "body", self._parts.body(name).place

    def get_body_pose(self, name: str) -> list[float]:
        return list(self._simulation.poses(name)[self.index].tolist())

    def set_body_pose(self, name: str, pose: Sequence[float]) -> None:
        if not (body := self._parts.body(name)).root:
            raise RefractalError(f"body {name} {_IMMOVABLE}")
        wanted = np.array([*_vector("a pose", pose, 3, 7), *self.get_body_pose(name)[len(pose) :]])
        if abs((length := np.linalg.norm(wanted[3:])) - 1) > 0.01:
            raise RefractalError(f"the quaternion's length is {length:g}; it must be 1")
        wanted[3:] /= length
        self._parts.write_poses(body, [self.index], wanted[None])
        self._simulation.changed([self.index])

    def get_applied_wrench(self, name: str) -> list[float]:
        return self._simulation.pushes.read(self.index, self._parts.body(name))

    def apply_force(self, name: str, wrench: Sequence[float]) -> None:
        """In the world's frame, at the centre of mass."""
        body = self._dynamic(name)
        self._simulation.pushes.write(self.index, body, _vector("a wrench", wrench, 6))

    def get_actuator_limit(self, name: str) -> float | None:
        return self._simulation.limit(self._parts.actuator(name)).read(self.index)

    def scale_actuator(self, name: str, factor: float) -> Undo:
        joint = self._parts.actuator(name)
        if not 0 <= factor < np.inf:
            raise RefractalError(f"a factor must be finite and 0 or more, not {factor}")
        undo = self._simulation.limit(joint).scale(self.index, factor)
        self._parts.wake(joint.asset, [self.index])
        return self._parts.undone_at_reset(self.index, undo)

    def get_friction(self, name: str) -> list[float]:
        return self._simulation.frictions.read(self.index, name)

    def set_friction(self, name: str, friction: Sequence[float]) -> Undo:
        return self._simulation.frictions.replace(
            self.index, name, np.array(friction, float, ndmin=1)
        )

    def scale_friction(self, names: Sequence[str], factor: float) -> Undo:
        return self._simulation.frictions.scale(self.index, names, factor)

    def get_body_mass(self, name: str) -> float:
        return float(self._parts.masses(self._parts.body(name))[self.index])

    def set_body_mass(self, name: str, mass: float) -> None:
        self._parts.write_masses(self._dynamic(name), [self.index], _vector("a mass", [mass], 1))

    def alternative(self, kind: str, name: str) -> NDArray[np.uint8]:
        if kind != "camera":
            raise RefractalError(f"no alternative is of kind {kind}; this engine has only camera")
        return np.array(self._simulation.images(name)[self.index])

    def render(self, camera: str | None, size: tuple[int, int]) -> NDArray[np.uint8]:
        if not (camera := camera or next(iter(self._simulation.cameras), None)):
            raise RefractalError(
                "Isaac Lab films only through the scene's cameras, and it has none"
            )
        return np.array(
            ImageOps.pad(Image.fromarray(self.alternative("camera", camera)), size[::-1])
        )

    def _dynamic(self, name: str) -> Body:
        if not (body := self._parts.body(name)).dynamic:
            raise RefractalError(f"body {name} is not moved by forces")
        return body


def _facts(**reasons: str | None) -> dict[str, Any]:
    """Each fact holds unless there is a reason against it."""
    facts: dict[str, Any] = {fact: not reason for fact, reason in reasons.items()}
    return facts | {f"{fact}_reason": reason for fact, reason in reasons.items() if reason}


def _vector(what: str, values: Sequence[float], *sizes: int) -> Floats:
    vector = np.array(values, float)
    if vector.ndim != 1 or len(vector) not in sizes or not np.isfinite(vector).all():
        count = " or ".join(map(str, sizes))
        raise RefractalError(f"{what} is {count} finite numbers, not {vector.tolist()}")
    return vector
