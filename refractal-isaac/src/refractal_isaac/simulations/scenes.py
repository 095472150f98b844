"""A scene with no task: an action is a target for each driven joint."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from isaaclab.scene import InteractiveScene
from isaaclab.sim import SimulationContext

from refractal import ActionSpec, BatchReport, Floats, RefractalError, Start
from refractal_isaac.parts.limits import UNLIMITED, Place, in_solver
from refractal_isaac.parts.named import Joint, numbers
from refractal_isaac.runtime import generator_state, seeded
from refractal_isaac.simulations.base import Simulation


class SceneSimulation(Simulation):
    def __init__(self, cfg: Any) -> None:
        self._sim, self._substeps = SimulationContext(cfg.sim), cfg.decimation
        scene = InteractiveScene(cfg.scene)
        self._sim.reset()
        # Newton keeps that of a task that this process had open, and would repeat each step.
        self._sim.physics_manager.set_decimation(1)
        for asset in scene.articulations.values():
            pose, speed = asset.data.default_joint_pos.torch, asset.data.default_joint_vel.torch
            if asset.cfg.spawn is not None:
                asset.write_joint_state_to_sim_index(position=pose.clone(), velocity=speed.clone())
        for asset in (*scene.articulations.values(), *scene.rigid_objects.values()):
            if asset.cfg.spawn is None:
                continue
            # Spawning alone leaves a root that a joint holds where its file anchors it.
            pose = asset.data.default_root_pose.torch.clone()
            pose[:, :3] += scene.env_origins
            asset.write_root_pose_to_sim_index(root_pose=pose)
            if not getattr(asset, "is_fixed_base", False):
                speed = asset.data.default_root_vel.torch.clone()
                asset.write_root_velocity_to_sim_index(root_velocity=speed)
        scene.update(cfg.sim.dt)
        before = generator_state(scene.device)
        super().__init__(cfg, scene)
        # Taking the snapshot resets the scene, at which an actuator may draw its delay.
        self._draws = not torch.equal(before, generator_state(scene.device))
        if not (driven := self.parts.driven):
            raise RefractalError("no joint of an articulation has a drive, so a policy cannot act")
        # The columns of an action, and the joints that they go to, by asset and kind of target.
        self._routes: dict[tuple[Any, str], list[tuple[int, int]]] = defaultdict(list)
        ranges = []
        for column, joint in enumerate(driven.values()):
            kind = _kind_of_target(joint)
            self._routes[joint.asset, kind].append((column, joint.place))
            ranges.append(self._range(joint, kind))
        low, high = zip(*ranges, strict=True)
        self.action_spec = ActionSpec(len(driven), tuple(driven), low, high)

    def _range(self, joint: Joint, kind: str) -> tuple[float, float]:
        limit = in_solver(self.parts, joint).bound(0) if kind == "effort" else np.inf
        ends = numbers(joint.asset.data.joint_pos_limits.torch[0, joint.place])
        ends = ends if kind == "position" else np.array([-limit, limit])
        low, high = np.where(abs(ends) < UNLIMITED, ends, [-np.inf, np.inf]).tolist()
        return low, high

    def begin(self, lanes: Sequence[int], starts: Sequence[Start]) -> None:
        for lane, start in zip(lanes, starts, strict=True) if self._draws else ():
            with seeded(int(start.rng.integers(2**32)), self.scene.device):
                self.scene.reset(self.parts.ids([lane]))

    def step(self, actions: Floats) -> BatchReport:
        scene, values = self.scene, self.parts.tensor(actions)
        for (asset, kind), route in self._routes.items():
            columns, places = map(list, zip(*route, strict=True))
            wanted = values[:, columns]
            if kind == "effort":  # the solver limits only what a drive's gains add
                limits = asset.data.joint_effort_limits.torch[:, places]
                wanted = wanted.clamp(-limits, limits)
            getattr(asset.actuators.target_command, kind).torch[:, places] = wanted
        for _ in range(self._substeps):
            scene.write_data_to_sim()
            self._sim.step(render=False)
            scene.update(scene.physics_dt)
        return BatchReport()

    def commanded(self, joint: Joint) -> Sequence[Place] | None:
        return [in_solver(self.parts, joint)] if _kind_of_target(joint) == "effort" else None

    def resting_action(self, lane: int) -> list[float]:
        action = super().resting_action(lane)
        for (asset, kind), route in self._routes.items():
            for column, place in route if kind == "position" else ():
                action[column] = float(asset.data.joint_pos.torch[lane, place])
        return action

    def states(self) -> Floats:
        return self.parts.states()


def _kind_of_target(joint: Joint) -> str:
    if not joint.is_implicit:
        stiff, damped = joint.has_gain("stiffness"), joint.has_gain("damping")
    else:
        stiff, damped = map(bool, joint.gains())
    return "position" if stiff else "velocity" if damped else "effort"
