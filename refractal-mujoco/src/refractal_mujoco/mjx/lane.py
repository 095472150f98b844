"""One lane as a `world`. Its primitives are those of the engine `mujoco`, run on the bench."""

from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import Any

import numpy as np

from refractal_mujoco.adapter import MujocoAdapter
from refractal_mujoco.mjx.support import least_friction, why_too_slippery
from refractal_mujoco.mjx.table import Table
from refractal_mujoco.names import index_of


def _on_bench(method: Callable[..., Any], writes: bool = False) -> Callable[..., Any]:
    @wraps(method)
    def call(lane: "Lane", *args: Any, **kwargs: Any) -> Any:
        lane._table.load(lane._index)
        answer = method(lane._host, *args, **kwargs)
        if not writes:
            return answer
        lane._table.store(lane._index)
        return answer and partial(_on_bench(lambda _: answer(), writes=True), lane)

    return call


def body_finder(model: Any) -> Callable[[str], int]:
    return cache(partial(index_of, model, "body"))


class Lane:
    transform_observation = True

    def __init__(
        self, host: MujocoAdapter, table: Table, index: int, body: Callable[[str], int]
    ) -> None:
        self._host, self._table, self._index, self._body = host, table, index, body

    @property
    def model(self) -> Any:
        """This lane's own `MjModel`, from now on kept in step with the device."""
        seat = self._table.lend(self._index)
        seat.remember_model()
        return seat.model

    @property
    def data(self) -> Any:
        """This lane's own `MjData`, which MuJoCo completes from the state after every step."""
        return self._table.lend(self._index).data

    @property
    def step_sec(self) -> float:
        return self._host.step_sec

    @property
    def rendered_cameras(self) -> Sequence[str]:
        return self._host.rendered_cameras

    def get_body_pose(self, name: str) -> list[float]:
        table = self._table
        if table.lent:
            table.collect(self._index)
        pose: list[float] = table.poses[self._index, self._body(name)].tolist()
        return pose

    def set_body_pose(self, name: str, pose: Sequence[float]) -> None:
        self._table.load(self._index)
        wanted = np.array(pose, float)
        if wanted.shape in ((3,), (7,)):
            # What is asked to stay as it read must not count as a move, though the device
            # rounded it: a body on slide joints could not make that move.
            read, exact = self.get_body_pose(name), self._host.get_body_pose(name)
            wanted[:3] += np.subtract(exact[:3], read[:3])
            pose = (wanted[:3] if wanted[3:].tolist() == read[3:] else wanted).tolist()
        self._host.set_body_pose(name, pose)
        self._table.store(self._index)

    def scene_capabilities(self, scene: object) -> dict[str, Any]:
        self._table.load(self._index)
        host = self._host
        found, least = host.scene_capabilities(scene), least_friction(host.model)
        for section in ("bodies", "geoms", "pairs") if least else ():
            for name, facts in found[section].items():
                if facts["friction"]:
                    facts["least_factor"] = least / min(host.get_friction(name))
                    facts["least_factor_reason"] = f"would have {why_too_slippery(host.model)}"
        return found

    resolve = _on_bench(MujocoAdapter.resolve)
    observe = _on_bench(MujocoAdapter.observe)
    state = _on_bench(MujocoAdapter.state)
    alternative = _on_bench(MujocoAdapter.alternative)
    resting_action = _on_bench(MujocoAdapter.resting_action)
    render = _on_bench(MujocoAdapter.render)

    get_applied_wrench = _on_bench(MujocoAdapter.get_applied_wrench)
    get_actuator_limit = _on_bench(MujocoAdapter.get_actuator_limit)
    get_body_mass = _on_bench(MujocoAdapter.get_body_mass)
    get_friction = _on_bench(MujocoAdapter.get_friction)
    get_camera_pose = _on_bench(MujocoAdapter.get_camera_pose)
    get_light_intensity = _on_bench(MujocoAdapter.get_light_intensity)

    apply_force = _on_bench(MujocoAdapter.apply_force, writes=True)
    scale_actuator = _on_bench(MujocoAdapter.scale_actuator, writes=True)
    set_body_mass = _on_bench(MujocoAdapter.set_body_mass, writes=True)
    set_friction = _on_bench(MujocoAdapter.set_friction, writes=True)
    scale_friction = _on_bench(MujocoAdapter.scale_friction, writes=True)
    set_camera_pose = _on_bench(MujocoAdapter.set_camera_pose, writes=True)
    set_light_intensity = _on_bench(MujocoAdapter.set_light_intensity, writes=True)
