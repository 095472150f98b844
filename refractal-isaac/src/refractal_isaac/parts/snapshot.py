"""Putting lanes back as the scene began. Isaac Lab's own reset keeps what was done to the model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from refractal_isaac.parts.named import Parts

# What is read, the method that writes it, and that method's keyword.
_BODY_MODEL = (
    ("body_mass", "set_masses_index", "masses"),
    ("body_inertia", "set_inertias_index", "inertias"),
)
_JOINT_MODEL = (
    ("joint_effort_limits", "write_joint_effort_limit_to_sim_index", "limits"),
    ("joint_stiffness", "write_joint_stiffness_to_sim_index", "stiffness"),
    ("joint_damping", "write_joint_damping_to_sim_index", "damping"),
    ("joint_armature", "write_joint_armature_to_sim_index", "armature"),
    (
        "joint_friction_coeff",
        "write_joint_friction_coefficient_to_sim_index",
        "joint_friction_coeff",
    ),
)
_ROOT_POSE = ("root_link_pose_w", "write_root_pose_to_sim_index", "root_pose")
_ROOT_VELOCITY = ("root_com_vel_w", "write_root_velocity_to_sim_index", "root_velocity")
_JOINT_STATE = (
    ("joint_pos", "write_joint_position_to_sim_index", "position"),
    ("joint_vel", "write_joint_velocity_to_sim_index", "velocity"),
)


class _Saved(NamedTuple):
    """A write to the model makes the solver work over every lane, so those are `lazy`."""

    asset: Any
    field: str
    writer: str
    keyword: str
    values: Any
    lazy: bool


class Snapshot:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._saved = [saved for asset in parts.assets for saved in self._save(asset)]
        # The solver rounds what it derives from the model otherwise once that has been written.
        # Writing it now keeps one lane's first perturbation from reaching the others.
        self.restore(parts.ids(range(parts.scene.num_envs)), everything=True)

    def _save(self, asset: Any) -> Iterator[_Saved]:
        # PhysX keeps the axes of inertia with the centre of mass, and takes only both together.
        centre = "body_com_pos_b" if self._parts.is_newton else "body_com_pose_b"
        model, state = [(centre, "set_coms_index", "coms"), *_BODY_MODEL], []
        if getattr(asset, "is_fixed_base", False):
            model.append(_ROOT_POSE)
        else:
            state += [_ROOT_POSE, _ROOT_VELOCITY]
        if getattr(asset, "num_joints", 0):
            model += _JOINT_MODEL
            state += _JOINT_STATE
        for row in (*model, *state):
            yield _Saved(asset, *row, getattr(asset.data, row[0]).torch.clone(), row in model)

    def read(self) -> list[tuple[str, Any]]:
        """A copy of all that `restore` writes, as it is now, with a row for every lane."""
        return [
            (each.field, getattr(each.asset.data, each.field).torch.clone()) for each in self._saved
        ]

    def restore(self, ids: Any, everything: bool = False) -> None:
        self._parts.undo_writes(ids.tolist())
        for asset, field, writer, keyword, values, lazy in self._saved:
            wanted = values[ids]
            now = getattr(asset.data, field).torch[ids] if lazy and not everything else None
            if now is None or not torch.equal(now, wanted):
                getattr(asset, writer)(**{keyword: wanted}, env_ids=ids)
        for asset in self._parts.articulations:
            targets = asset.actuators.target_command
            targets.position.torch[ids] = asset.data.joint_pos.torch[ids]
            targets.velocity.torch[ids] = targets.effort.torch[ids] = 0
        self._parts.scene.reset(ids)
