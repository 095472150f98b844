"""A running scene's bodies and joints, by the names that a catalog uses for them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import warp
from pxr import Usd, UsdPhysics

from refractal import Floats, RefractalError, Undo, did_you_mean
from refractal_isaac.usd import bodies_of, connected

Part = TypeVar("Part")

# Isaac Lab puts a quaternion's w last.
_W_FIRST = [0, 1, 2, 6, 3, 4, 5]
_W_LAST = [0, 1, 2, 4, 5, 6, 3]
_UNRESTORED = (
    "cable_objects",
    "deformable_objects",
    "rigid_object_collections",
    "surface_grippers",
)


class Body(NamedTuple):
    """Only a `root` can be placed, and only a `dynamic` body is moved by forces.

    A `weightless` one has its gravity turned off, which only PhysX follows.
    """

    asset: Any
    place: int
    root: bool
    dynamic: bool
    weightless: bool


class Joint(NamedTuple):
    """`group_name` is that of the actuator that drives it, if one does."""

    asset: Any
    place: int
    group_name: str | None

    @property
    def group(self) -> Any:
        return self.asset.cfg.actuators.get(self.group_name)

    def has_gain(self, field: str) -> bool:
        """In its actuator's config. None leaves it to the file or to a network, which have one."""
        gain = getattr(self.group, field)
        return bool(any(gain.values()) if isinstance(gain, dict) else gain != 0)

    @property
    def is_implicit(self) -> bool:
        """Whether the solver computes its effort, and not a model of the actuator."""
        return bool(getattr(self.group.class_type, "is_implicit_model", False))

    def gains(self) -> tuple[float, float]:
        """The solver's stiffness and damping."""
        data, where = self.asset.data, (0, self.place)
        return float(data.joint_stiffness.torch[where]), float(data.joint_damping.torch[where])


class Parts:
    """Poses are in the frame of their own environment, with w first."""

    def __init__(self, scene: Any) -> None:
        for kind in _UNRESTORED:
            if names := getattr(scene, kind):
                what = kind.replace("_", " ")
                raise RefractalError(f"{what} are not supported, and it has {', '.join(names)}")
        self.scene, self.device = scene, scene.device
        self.articulations = list(scene.articulations.values())
        self.assets = [*self.articulations, *scene.rigid_objects.values()]
        if not self.assets:
            raise RefractalError("it has no articulation and no rigid object, so nothing can move")
        solver = getattr(scene.sim.physics_manager, "_solver", None)
        self.is_newton = solver is not None
        on_warp = getattr(solver, "mjw_data", None) and not solver.use_mujoco_cpu  # type: ignore[union-attr]
        # Newton's MuJoCo Warp solver, if that is what steps the scene.
        self.mujoco: Any = solver if on_warp else None
        self._compensation = _compensation(solver)
        self._undos: dict[int, list[Callable[[], object]]] = defaultdict(list)
        self.bodies = _named(list(_bodies(scene, self.is_newton)))
        self.joints = _named(list(_joints(scene)))
        self.driven = {name: joint for name, joint in self.joints.items() if joint.group}

    def body(self, name: str) -> Body:
        return _find("body", name, self.bodies)

    def joint(self, name: str) -> Joint:
        return _find("joint", name, self.joints)

    def actuator(self, name: str) -> Joint:
        return _find("driven joint", name, self.driven)

    def in_newton(self, body: Body) -> Any:
        """Its index in Newton's model, in each lane."""
        model = self.scene.sim.physics_manager.get_model()
        name = body.asset.body_names[body.place]
        label = next(it for it in body.asset.root_view.link_labels if it.endswith(f"/{name}"))
        starts = model.body_world_start.numpy()[: self.scene.num_envs]
        return model.body_label.index(label) - starts[0] + starts

    def undone_at_reset(self, lane: int, undo: Callable[[], object]) -> Undo:
        """For a write that no snapshot covers."""
        self._undos[lane].append(undo)
        return undo

    def undo_writes(self, lanes: Sequence[int]) -> None:
        for lane in lanes:
            for undo in reversed(self._undos.pop(lane, [])):
                undo()

    def wake(self, asset: Any, lanes: Any) -> None:
        """PhysX wakes a body when its state is written, and not when its model is."""
        if not self.is_newton:
            ids = self.ids(lanes)
            pose = asset.data.root_link_pose_w.torch[ids]
            asset.write_root_pose_to_sim_index(root_pose=pose, env_ids=ids)

    def tensor(self, values: Any) -> Any:
        return torch.tensor(np.ascontiguousarray(values), dtype=torch.float32, device=self.device)

    def ids(self, indexes: Any) -> Any:
        return torch.tensor(np.ascontiguousarray(indexes), dtype=torch.int32, device=self.device)

    def poses(self, body: Body) -> Floats:
        return self._local(body.asset.data.body_link_pose_w.torch[:, body.place])

    def write_poses(self, body: Body, lanes: Any, poses: Floats) -> None:
        ids, pose = self.ids(lanes), self.tensor(poses[:, _W_LAST])
        pose[:, :3] += self.scene.env_origins[ids]
        body.asset.write_root_pose_to_sim_index(root_pose=pose, env_ids=ids)

    def masses(self, body: Body) -> Floats:
        return numbers(body.asset.data.body_mass.torch[:, body.place])

    def why_no_mass(self, body: Body) -> str | None:
        """Why a change to the mass of a dynamic body would not act as one."""
        if body.weightless:
            return "has disableGravity, so PhysX would give added mass no weight"
        return None if self.masses(body)[0] > 0 else "is massless"

    def write_masses(self, body: Body, lanes: Any, masses: Floats) -> None:
        """The inertia follows, as for the same shape. A force that cancels gravity does not."""
        if reason := self.why_no_mass(body):
            raise RefractalError(f"the body {reason}")
        if not (masses > 0).all():
            raise RefractalError(f"a mass must be above 0, not {masses.min():g}")
        where = {"env_ids": self.ids(lanes), "body_ids": self.ids([body.place])}
        inertias = body.asset.data.body_inertia.torch[where["env_ids"], body.place]
        ratios = self.tensor(masses / self.masses(body)[lanes])
        inertias = inertias * ratios[:, None]
        if self._compensation is not None:
            for lane, row, ratio in zip(lanes, self.in_newton(body)[lanes], ratios, strict=True):
                share = self._compensation[row : row + 1]
                self.undone_at_reset(lane, partial(self._compensate, body, share, share.clone()))
                share /= ratio
        body.asset.set_masses_index(masses=self.tensor(masses[:, None]), **where)
        body.asset.set_inertias_index(inertias=inertias[:, None].contiguous(), **where)
        self.wake(body.asset, lanes)

    def _compensate(self, body: Body, share: Any, value: Any) -> None:
        share.copy_(value)
        # The solver takes it up with the masses.
        body.asset.set_masses_index(masses=body.asset.data.body_mass.torch.clone())

    def states(self) -> Floats:
        """All positions and then all velocities, with nothing for a root that is fixed."""
        positions, velocities = [], []
        for asset in self.assets:
            if not getattr(asset, "is_fixed_base", False):
                positions.append(self._local(asset.data.root_link_pose_w.torch))
                velocities.append(numbers(asset.data.root_com_vel_w.torch))
            if asset in self.articulations:
                positions.append(numbers(asset.data.joint_pos.torch))
                velocities.append(numbers(asset.data.joint_vel.torch))
        return np.hstack([*positions, *velocities])

    def mounts(self) -> list[Floats]:
        """The poses of the roots that `states` leaves out."""
        fixed = (asset for asset in self.articulations if asset.is_fixed_base)
        return [self._local(asset.data.root_link_pose_w.torch) for asset in fixed]

    def _local(self, poses: Any) -> Floats:
        local = numbers(poses)[:, _W_FIRST]
        local[:, :3] -= numbers(self.scene.env_origins)
        return local


def numbers(tensor: Any) -> Floats:
    """A copy, as Isaac Lab's tensors are views of the simulation."""
    return np.array(tensor.cpu().numpy(), np.float64)


def _compensation(solver: Any) -> Any:
    """The share of each body's weight that MuJoCo cancels, if it does so for any."""
    shares = getattr(getattr(getattr(solver, "model", None), "mujoco", None), "gravcomp", None)
    return warp.to_torch(shares) if shares is not None and shares.numpy().any() else None


def _find(kind: str, name: str, known: Mapping[str, Part]) -> Part:
    if name not in known:
        raise RefractalError(f"the scene has no {kind} {name}{did_you_mean(name, known)}")
    return known[name]


def _named(parts: Sequence[tuple[str, str, Part]]) -> dict[str, Part]:
    """By its own name, or as ASSET/NAME where two share one."""
    uses = Counter(name for _, name, _ in parts)
    return {name if uses[name] == 1 else f"{key}/{name}": part for key, name, part in parts}


def _bodies(scene: Any, is_newton: bool) -> Iterator[tuple[str, str, Body]]:
    top = scene.stage.GetPrimAtPath(scene.env_prim_paths[0])
    prims = list(Usd.PrimRange(top, Usd.TraverseInstanceProxies()))
    welds = [prim for prim in prims if prim.IsA(UsdPhysics.FixedJoint)]
    rigid = {p.GetPath(): api for p in prims if (api := UsdPhysics.RigidBodyAPI(p))}
    held = {path for joint in welds if len(pair := bodies_of(joint)) == 1 for path in pair}
    held |= {
        path
        for path, api in rigid.items()
        if api.GetKinematicEnabledAttr().Get() or not api.GetRigidBodyEnabledAttr().Get()
    }
    held = connected(held, welds)
    floating = {
        prim.GetName()
        for prim in ([] if is_newton else prims)
        if (off := prim.GetAttribute("physxRigidBody:disableGravity")) and off.Get()
    }
    moving = Counter(path.name for path in rigid if path not in held)
    for key, asset in {**scene.articulations, **scene.rigid_objects}.items():
        jointed = key in scene.articulations
        for place, name in enumerate(asset.body_names):
            root = not jointed or name == asset.backend_body_names[0]
            fixed = jointed and root and asset.is_fixed_base
            dynamic = not fixed and name in moving
            yield key, name if jointed else key, Body(asset, place, root, dynamic, name in floating)
        moving.subtract(asset.body_names)
    if loose := sorted(+moving):
        raise RefractalError(
            f"{', '.join(loose)} can move, but is in no articulation and is no rigid object, so"
            " no reset would put it back"
        )


def _joints(scene: Any) -> Iterator[tuple[str, str, Joint]]:
    for key, asset in scene.articulations.items():
        groups = {
            place: name
            for name, group in asset.cfg.actuators.items()
            for place in asset.find_joints(group.joint_names_expr)[0]
        }
        for place, name in enumerate(asset.joint_names):
            yield key, name, Joint(asset, place, groups.get(place))
