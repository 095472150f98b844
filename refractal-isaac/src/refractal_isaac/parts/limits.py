"""The places that bound a joint's effort: the solver, an actuator's model, and an action term."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import warp
from isaaclab.actuators import ActuatorBase, RemotizedPDActuatorCfg
from isaaclab.actuators.newton import read_group_parameter, write_group_parameter

from refractal_isaac.parts.named import Joint, Parts

# What Isaac Lab reads for a joint that has no limit.
UNLIMITED = 1e6
# The fields of an actuator's model that bound its effort, as Isaac Lab runs it and as Newton does.
_OWN_FIELDS = ("actuator_effort_limit", "_saturation_effort")
_NEWTON_FIELDS = ("max_effort", "max_motor_effort", "saturation_effort")
_NO_LIMIT = (
    "has no effort limit; give its drive a maxForce, its actuator a joint_effort_limit, or its"
    " effort action a clip"
)


class Place(NamedTuple):
    """Reads and writes one lane's bound: a magnitude, or the two ends of a range."""

    read: Callable[[int], Any]
    write: Callable[[int, Any], None]

    @classmethod
    def within(cls, tensor: Any, column: int) -> "Place":
        def write(lane: int, values: Any) -> None:
            tensor[lane, column] = values

        return cls(lambda lane: tensor[lane, column].clone(), write)

    def bound(self, lane: int) -> float:
        return float(self.read(lane).abs().max())


class Limit:
    """The least of its places binds. Scaling them all keeps it so, and keeps a motor's curve."""

    def __init__(self, places: Sequence[Place], why_none: str) -> None:
        self._places = [place for place in places if place.bound(0) < UNLIMITED]
        self.why_none = None if self._places else why_none

    def read(self, lane: int) -> float | None:
        return min((place.bound(lane) for place in self._places), default=None)

    def scale(self, lane: int, factor: float) -> Callable[[], None]:
        before = [place.read(lane) for place in self._places]

        def put(times: float = 1.0) -> None:
            for place, values in zip(self._places, before, strict=True):
                place.write(lane, values * times)

        put(factor)
        return put


def limit_of(parts: Parts, joint: Joint, commanded: Sequence[Place] | None) -> Limit:
    """`commanded` bounds the effort that the joint is given directly, or is None if it gets none.

    The solver's limit bounds only what a drive's gains add, and not an effort given directly.
    """
    if not joint.is_implicit:
        if reason := _why_unknown(joint):
            return Limit([], reason)
        # With no stiffness, all the effort that moves the joint passes through both.
        also = commanded if commanded and not joint.has_gain("stiffness") else []
        return Limit(
            [*_in_model(parts, joint), *also],
            "has no effort limit; give its actuator an actuator_effort_limit",
        )
    stiffness, damping = joint.gains()
    if commanded is not None:
        if commanded and not stiffness:
            return Limit(commanded, _NO_LIMIT)
        return Limit(
            [],
            "is given its effort by the task, and the joint's limit does not bound that; use an"
            " explicit actuator, or a JointEffortActionCfg with a clip and no stiffness",
        )
    if not stiffness and not damping:
        reason = "has no stiffness and no damping, so there is no effort for its limit to bound"
        return Limit([], reason)
    return Limit([in_solver(parts, joint), *_in_mujoco(parts, joint)], _NO_LIMIT)


def in_solver(parts: Parts, joint: Joint) -> Place:
    asset, place = joint.asset, joint.place

    def write(lane: int, values: Any) -> None:
        where = {"joint_ids": parts.ids([place]), "env_ids": parts.ids([lane])}
        asset.write_joint_effort_limit_to_sim_index(limits=values[None], **where)

    return Place(lambda lane: asset.data.joint_effort_limits.torch[lane, [place]].clone(), write)


def _why_unknown(joint: Joint) -> str | None:
    if isinstance(joint.group, RemotizedPDActuatorCfg):
        return "takes its effort limit from a table that all environments share"
    model = type(joint.asset.actuators[joint.group_name])
    if issubclass(model, ActuatorBase) and not model.__module__.startswith("isaaclab.actuators"):
        return f"has the actuator model {model.__name__}, and what bounds its effort is unknown"
    return None


def _in_model(parts: Parts, joint: Joint) -> Iterator[Place]:
    actuators, name = joint.asset.actuators, joint.group_name
    column = joint.asset.find_joints(joint.group.joint_names_expr)[0].index(joint.place)
    if isinstance(model := actuators[name], ActuatorBase):
        for field in filter(lambda field: hasattr(model, field), _OWN_FIELDS):
            yield Place.within(getattr(model, field), column)
        return

    def place_of(field: str) -> Place:
        where = actuators, name, "clamping", field
        return Place(
            lambda lane: read_group_parameter(*where)[lane, [column]].clone(),
            lambda lane, values: write_group_parameter(
                *where, values[None], parts.ids([lane]), parts.ids([column])
            ),
        )

    models = model if isinstance(model, tuple) else [model]
    clamps = [clamp for each in models for clamp in each.clamping or ()]
    places = (place_of(field) for field in _NEWTON_FIELDS if any(hasattr(c, field) for c in clamps))
    # A joint reads 0 for a field that only others of its group have.
    yield from (place for place in places if place.bound(0))


def _in_mujoco(parts: Parts, joint: Joint) -> Iterator[Place]:
    """A model converted from MJCF may keep its actuators' own ranges of force."""
    if not (solver := parts.mujoco):
        return
    model, labels = solver.mj_model, solver.model.joint_label
    name = joint.asset.joint_names[joint.place]
    own = {label for label in joint.asset.root_view.joint_labels if label.endswith(f"/{name}")}
    joints = [
        at for at, i in enumerate(solver.mjc_jnt_to_newton_jnt.numpy()[0]) if labels[i] in own
    ]
    on_joints = model.actuator_trntype == 0
    acting = np.flatnonzero(on_joints & np.isin(model.actuator_trnid[:, 0], joints))
    # The first is the drive's stiffness if it has any. The damping after it then only resists.
    if len(acting) and model.actuator_forcelimited[acting[0]]:
        yield Place.within(warp.to_torch(solver.mjw_model.actuator_forcerange), int(acting[0]))
