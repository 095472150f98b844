"""The calls through which predicates, extractors and effects reach a MuJoCo world."""

from typing import Any

import mujoco

from refractal import RefractalError, did_you_mean
from refractal_mujoco.names import KINDS, index_of, names_of

_TARGETS = ("body", "actuator", "camera", "light")


class MujocoPrimitives:
    """World primitives for any class that has an `MjModel` as `model` and an `MjData` as `data`.

    Both are read on every call, so they may be properties of a simulator that replaces them.
    """

    model: Any
    data: Any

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
        body = index_of(self.model, "body", name)
        data = self.data
        pose: list[float] = data.xpos[body].tolist() + data.xquat[body].tolist()
        return pose
