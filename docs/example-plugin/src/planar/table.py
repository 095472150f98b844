"""The engine: a table seen from above, on which a driven disc pushes a box."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pymunk
from numpy.typing import NDArray

from refractal import ActionSpec, Adapter, RefractalError, Start, StepReport, did_you_mean

PARAMETERS = ("box.x", "box.y", "box.mass")
SUBSTEPS, SECONDS = 5, 0.01
DAMPING = 0.02  # the share of its speed that a body keeps after a second


class Table(Adapter):
    """`states` is x and y of the disc and of the box. An action is the force on the disc."""

    action_spec = ActionSpec(2, names=("x", "y"), low=(-10.0, -10.0), high=(10.0, 10.0))
    transform_observation = True

    def __init__(self, model: Path) -> None:
        self._model = json.loads(model.read_text(encoding="utf-8"))

    def reset(self, start: Start) -> None:
        for name in start.params.keys() - PARAMETERS:
            raise RefractalError(f"nothing uses {name}{did_you_mean(name, PARAMETERS)}")
        settings = self._model | dict(start.params)
        # A new space each time, so that no cached contact outlives its episode.
        self._space = pymunk.Space()
        self._space.damping, self._space.collision_slop = DAMPING, 0.001
        disc, box = pymunk.Body(1, float("inf")), pymunk.Body(settings["box.mass"], float("inf"))
        box.position = settings["box.x"], settings["box.y"]
        size = settings["box.size"]
        self._space.add(
            disc, pymunk.Circle(disc, 0.05), box, pymunk.Poly.create_box(box, (size, size))
        )
        self._bodies = {"disc": disc, "box": box}
        self._limits = {"drive": settings["drive.limit"]}
        self._wrenches = {name: [0.0] * 6 for name in self._bodies}

    def observe(self) -> dict[str, Any]:
        return {"states": self.state()[:4], "images": {}}

    def step(self, action: NDArray[np.float64], observe: bool) -> StepReport:
        drive = np.clip(action, -self._limits["drive"], self._limits["drive"])
        for _ in range(SUBSTEPS):
            # Pymunk clears a body's force after every step of its own.
            for name, body in self._bodies.items():
                body.force = tuple(self._wrenches[name][:2] + drive * (name == "disc"))
            self._space.step(SECONDS)
        return StepReport(diverged=not np.abs(self.state()).max() < 1e6)

    def state(self) -> NDArray[np.float64]:
        bodies = self._bodies.values()
        return np.array(
            [[body.position for body in bodies], [body.velocity for body in bodies]]
        ).ravel()

    def scene_capabilities(self, scene: object) -> dict[str, Any]:
        return {
            "actuators": {"drive": {"force_limited": True}},
            "bodies": {name: {"movable": True, "dynamic": True} for name in self._bodies},
        }

    def get_actuator_limit(self, name: str) -> float:
        return float(self._limits[name])

    def scale_actuator(self, name: str, factor: float) -> None:
        self._limits[name] *= factor

    def get_body_pose(self, name: str) -> list[float]:
        return [*self._bodies[name].position, 0.0]

    def set_body_pose(self, name: str, pose: Sequence[float]) -> None:
        if pose[2]:
            raise RefractalError("nothing can leave the table")
        self._bodies[name].position = pose[0], pose[1]
        self._space.reindex_shapes_for_body(self._bodies[name])

    def get_body_mass(self, name: str) -> float:
        return self._bodies[name].mass

    def set_body_mass(self, name: str, mass: float) -> None:
        self._bodies[name].mass = mass

    def get_applied_wrench(self, name: str) -> list[float]:
        return list(self._wrenches[name])

    def apply_force(self, name: str, wrench: Sequence[float]) -> None:
        if not any(wrench[:2]) and any(wrench):
            raise RefractalError("only a force along the table has any effect")
        self._wrenches[name][:] = wrench
