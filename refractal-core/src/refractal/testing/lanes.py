"""The rule for worlds that run side by side. Its docstring is the promise and the usual cause."""

import copy

import numpy as np

from refractal.api.observation import Floats, unstack
from refractal.errors import FAULTS, describe
from refractal.testing.episodes import blow_up
from refractal.testing.lab import STEPS, Inapplicable, Lab
from refractal.testing.rig import Broken, gap, unlike
from refractal.testing.writes import POSE, shown

# A lane's origin, taken off a pose in single precision, leaves this much.
_ROUNDING = 1e-4


def lanes_are_independent(lab: Lab) -> None:
    """An episode is the same in any lane, whatever its neighbour does.

    Lanes, or adapters, share a model, a buffer or a generator. Or a call ignores its lane, the
    order of `lanes` or a mask, or a pose includes its lane's origin.
    """
    lab.reset()
    if (lab.rig.world() if lab.rig.is_lifted else lab.rig.worlds).max_envs == 1:
        raise Inapplicable("max_envs is 1")
    alone = _poses(lab, 0)
    try:
        _open_two_lanes(lab)
        # Ours comes second, and out of order.
        lab.reset_together({1: 1, 0: 0})
        _play_beside(lab, 0, 1)
        lab.reset(0, 1)
        lab.reset(1, 0)
        for body, pose in _poses(lab, 1).items():
            if gap(pose, alone[body]) > lab.tolerance + _ROUNDING:
                raise Broken(
                    f"{body} is at {shown(pose)} in lane 1, and {shown(alone[body])} alone"
                )
        _play_beside(lab, 1, 0)
    finally:
        lab.close()


def _open_two_lanes(lab: Lab) -> None:
    takes_two_adapters = lab.rig.is_lifted
    lab.close()
    try:
        lab.fresh(width=2)
    except FAULTS as error:
        if not takes_two_adapters:
            raise
        # A run with two lanes would stop at the same place, so no wrong number can come of it.
        raise Inapplicable(f"a second adapter cannot be opened: {describe(error)}") from error


def _poses(lab: Lab, lane: int) -> dict[str, Floats]:
    world = lab.rig.world(lane)
    bodies = [*lab.capabilities.get("bodies", ())] if hasattr(world, POSE.getter) else []
    return {body: POSE.read(world, body) for body in (lab.targets(POSE) or bodies)[:3]}


def _play_beside(lab: Lab, ours: int, other: int) -> None:
    """The neighbour is written to, left idle, reset, left unobserved and blown up."""
    rig, frames = lab.rig, [lab.rig.frame(ours)]
    for number in range(len(lab.plain) - 1):
        if number == 2:
            lab.reset(2, other)
        for kind, target in lab.writes if number in (0, 2) else ():
            lab.write(kind, target, other)
        if number == 2 and ours and blow_up in lab.findings:
            blow_up(lab, lab.findings[blow_up], other)
        actions = {ours: lab.action(number * 2 // STEPS)}
        if number != 1:
            actions[other] = lab.action(3)
        observed = [ours] if number else [0, 1]
        lab.calls.append(f"step lanes {sorted(actions)}, to observe {observed}")
        rig.step(actions, observed)
        frames.append(rig.frame(ours))
        if not (number or rig.is_lifted or rig.over):
            _rows_match_lanes(lab)
    lab.expect_plain(frames, f"in lane {ours}, against the same episode alone")


def _rows_match_lanes(lab: Lab) -> None:
    worlds, lanes = lab.rig.worlds, np.array([1, 0], np.intp)
    states = np.array(worlds.state_batch(lanes), float)
    observations = copy.deepcopy(worlds.observe_batch(lanes))
    for row, lane in enumerate(lanes.tolist()):
        frame = lab.rig.frame(lane)
        if gap(states[row], frame.state) > lab.tolerance:
            raise Broken(f"row {row} of state_batch([1, 0]) is not lane {lane}'s")
        if field := unlike(unstack(observations, row), frame.observation, lab.tolerance):
            raise Broken(f"row {row} of {field} in observe_batch([1, 0]) is not lane {lane}'s")
        # Built-in predicates read these, and not the lane's own getter.
        if read := getattr(worlds, "get_body_pose_batch", None):
            for body, pose in _poses(lab, lane).items():
                found = np.array(read(body)[lane], float)
                size = min(len(found), len(pose))
                if gap(found[:size], pose[:size]) > lab.tolerance + _ROUNDING:
                    raise Broken(
                        f"get_body_pose_batch({body!r}) gives {shown(found)} for lane {lane},"
                        f" whose get_body_pose gives {shown(pose)}"
                    )
