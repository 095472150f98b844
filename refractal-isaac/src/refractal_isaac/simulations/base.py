"""What the adapter asks of a scene or a task, and the parts of the answer that both share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from isaaclab.sensors import Camera
from numpy.typing import NDArray

from refractal import ActionSpec, BatchReport, Floats, RefractalError, Start, did_you_mean
from refractal_isaac.parts.friction import Frictions
from refractal_isaac.parts.limits import Limit, Place, limit_of
from refractal_isaac.parts.named import Joint, Parts
from refractal_isaac.parts.pushes import Pushes
from refractal_isaac.parts.snapshot import Snapshot

# MuJoCo Warp's flags for a full buffer. The higher ones only say that the solver stopped early.
_OVERFLOWS = (1 << 9) - 1


class Simulation(ABC):
    action_spec: ActionSpec
    # The parameters that `begin` consumes.
    own_parameters: tuple[str, ...] = ()
    env: Any = None
    max_steps: int | None = None

    def __init__(self, cfg: Any, scene: Any) -> None:
        self.scene, self.parts = scene, Parts(scene)
        self.step_sec = float(cfg.sim.dt * cfg.decimation)
        self.snapshot = Snapshot(self.parts)
        self.returns = np.zeros(scene.num_envs)
        self.cameras = {
            name: sensor
            for name, sensor in scene.sensors.items()
            if isinstance(sensor, Camera) and "rgb" in sensor.cfg.data_types
        }
        self.frictions, self.pushes = Frictions(self.parts), Pushes(self.parts)
        self._limits: dict[Joint, Limit] = {}
        self._data = getattr(self.parts.mujoco, "mjw_data", None)
        # Read for all lanes at once, and kept until the next step or write.
        self._whole: Floats | None = None
        self._poses: dict[str, Floats] = {}
        if self._data:
            # It would print to stdout from inside its kernels.
            self.parts.mujoco.mjw_model.opt.warn_overflow = False

    @abstractmethod
    def begin(self, lanes: Sequence[int], starts: Sequence[Start]) -> None:
        """Enter episodes in lanes that have just been restored."""

    @abstractmethod
    def step(self, actions: Floats) -> BatchReport: ...

    @abstractmethod
    def states(self) -> NDArray[Any]:
        """What policies see, with a row for every lane."""

    @abstractmethod
    def commanded(self, joint: Joint) -> Sequence[Place] | None:
        """What bounds the effort that actions give the joint directly. None if they give none."""

    def limit(self, joint: Joint) -> Limit:
        if joint not in self._limits:
            self._limits[joint] = limit_of(self.parts, joint, self.commanded(joint))
        return self._limits[joint]

    def resting_action(self, lane: int) -> list[float]:
        """A task's actions are its own, and by custom offsets from a default."""
        return [0.0] * self.action_spec.size

    def hidden(self) -> list[Floats]:
        """What else tells two worlds apart, beside `Parts.states`."""
        return self.parts.mounts()

    def whole_states(self) -> Floats:
        """What is digested, with a row for every lane."""
        if self._whole is None:
            self._whole = np.hstack([self.parts.states(), *self.hidden()])
        return self._whole

    def poses(self, name: str) -> Floats:
        """A body's pose in every lane."""
        if name not in self._poses:
            self._poses[name] = poses = self.parts.poses(self.parts.body(name))
            poses.flags.writeable = False
        return self._poses[name]

    def forget(self) -> None:
        """Have states and poses read anew."""
        self._whole, self._poses = None, {}

    def changed(self, lanes: Sequence[int]) -> None:
        """Have states, poses and images follow a write to these lanes."""
        self.forget()
        self.scene.sim.forward()
        if self.cameras:
            self.scene.sim.render()  # or RTX would give the last frame again until the next step
        for camera in self.cameras.values():
            camera.reset(self.parts.ids(lanes))

    def images(self, camera: str) -> NDArray[np.uint8]:
        if camera not in self.cameras:
            hint = did_you_mean(camera, self.cameras)
            raise RefractalError(f"the scene renders no camera {camera}{hint}")
        return np.asarray(self.cameras[camera].data.output["rgb"].torch[..., :3].cpu().numpy())

    def accelerations(self) -> list[Floats]:
        """Before constraints. When these overflow, the solver leaves the lane at rest."""
        return [self._data.qacc_smooth.numpy()] if self._data else []

    def overflowed(self) -> Mapping[int, Exception]:
        """The lanes in which the solver dropped contacts or constraints since the last call."""
        if not self._data:
            return {}
        lanes = np.flatnonzero(self._data.overflow.numpy() & _OVERFLOWS).tolist()
        self._data.overflow.zero_()
        message = (
            "the solver's buffers were full, and it dropped contacts; raise njmax and nconmax under"
            " overrides, as in sim.physics.solver_cfg.njmax"
        )
        return dict.fromkeys(lanes, RefractalError(message))

    def close(self) -> None:  # noqa: B027
        """Called before the simulation's context is cleared."""
