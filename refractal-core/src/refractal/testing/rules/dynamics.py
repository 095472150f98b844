"""Rules for how bodies and actuators answer to writes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from refractal.api.observation import Floats
from refractal.errors import FAULTS
from refractal.testing.frames import gap, shown
from refractal.testing.lab import CLEARLY, STEPS, Call, Lab
from refractal.testing.rig import Broken, Inapplicable
from refractal.testing.writes import FORCE, FRICTION, LIMIT, MASS, POSE, ROUNDING, SHIFT

_SLIGHT = 0.9
# An action that has no bound is tried at this size.
_LARGE = 100.0


def poses_are_current(lab: Lab) -> None:
    """After a step a pose is the present one, so a displacement moves a body by its delta.

    The engine computes poses before it integrates, and the getter reads those of the last substep.
    """
    for _, body in lab.need_writes(POSE):
        # One step may be all that an episode has.
        for steps in (STEPS, 1):
            lab.begin()
            if body in lab.targets(FORCE):
                lab.push(body, 30, 20, 10)
            lab.wait([lab.action(0)] * steps)
            if not lab.over:
                _stays_when_placed(lab, body)
                break


def _stays_when_placed(lab: Lab, body: str) -> None:
    pose, before = lab.read(POSE, body), lab.state()
    if (placed := _place(lab, body, pose)) is None:
        return
    if gap((now := lab.read(POSE, body))[:3], pose[:3]) > ROUNDING * (1 + np.abs(pose).max()):
        raise Broken(f"{body} read {shown(pose)}, was put there, and then read {shown(now)}")
    # A setter may also stop the body. Only the numbers that follow a shift hold its place.
    for shift in SHIFT * np.eye(len(pose))[:3]:
        if (shifted := _place(lab, body, pose + shift)) is None:
            continue
        holds = np.abs(np.abs(shifted - placed) - SHIFT) < SHIFT / 10
        jumps = np.abs(placed - before)[holds]
        if len(jumps) and (jumps > ROUNDING * (1 + np.abs(before[holds]))).all():
            raise Broken(f"putting {body} where it was read to be moved it by {jumps.min():.3g}")


def _place(lab: Lab, body: str, pose: Floats) -> Floats | None:
    """The state after it, or None if it is refused, as it may be past a joint's end."""
    return lab.state() if lab.accepts(POSE.setter, body, pose.tolist()) else None


def added_mass_weighs(lab: Lab) -> None:
    """Mass that is added to a body weighs, as it does on the other bodies.

    The engine or a controller compensates the body's weight, and so the added weight too.
    """
    lab.need_writes(MASS)
    bodies = [body for body in lab.loose_bodies() if body in lab.targets(MASS)]
    bodies = bodies[: 2 + lab.budget // 4] if len(bodies) > 1 else []
    found = {body: g for body in bodies if (g := _gravity_on(lab, body)) is not None}
    gravity = max(found.values(), default=0)
    if len(found) < 2 or gravity < 1:
        raise Inapplicable("it takes two bodies that can be lifted, and gravity along -z")
    for body in (body for body, g in found.items() if abs(g) < 0.02 * gravity):
        _gravity_on(lab, body)
        raise Broken(
            f"each kilogram that is added weighs {gravity:.3g} N on"
            f" {max(found, key=found.__getitem__)}, and nothing on {body}"
        )


def _gravity_on(lab: Lab, body: str) -> float | None:
    """How much more it takes to hold the body up, for each kilogram that is added."""
    lab.begin()
    mass = lab.read(MASS, body).item()
    if (light := _hovering_force(lab, body, mass)) is None:
        return None
    heavy = _hovering_force(lab, body, 4 * mass)
    return None if heavy is None else (heavy - light) / (3 * mass)


def _hovering_force(lab: Lab, body: str, mass: float) -> float | None:
    """From three lifts, if its acceleration is in line with them. That needs no time step."""
    lifts, gains = (15.0, 25.0, 35.0), []
    for lift in lifts:
        calls = partial(lab.call, MASS.setter, body, mass), partial(lab.push, body, 0, 0, lift)
        heights = lab.trace(*calls, actions=[lab.resting] * 3, body=body)[:, 2]
        gains.append(float(np.diff(heights, 2)[0]))
    first, second = np.diff(gains)
    if not (first > max(CLEARLY / 100, 3 * lab.tolerance) and abs(second - first) < 0.005 * first):
        return None
    return float(mass * (lifts[0] - gains[0] * (lifts[1] - lifts[0]) / first))


def writes_wake_resting_bodies(lab: Lab) -> None:
    """A write acts on a body that has come to rest as it does on one that was just nudged.

    The engine puts resting bodies to sleep, and a change to its model does not wake them.
    """
    lab.need_writes(FORCE)
    steps, resting = _come_to_rest(lab)
    if not resting:
        raise Inapplicable("no body came to a complete rest")
    rest, wake = partial(lab.wait, [lab.resting] * steps), partial(lab.nudge, resting)
    play = partial(lab.trace, rest, actions=[lab.resting] * STEPS)
    untouched, nudged = play(), play(wake)
    few, surfaces = resting[: 1 + lab.budget // 10], lab.targets(FRICTION)[: lab.budget // 4]
    tried = [(kind, name) for kind in (MASS, FRICTION) for name in few]
    for kind, target in dict.fromkeys([*tried, *((FRICTION, name) for name in surfaces)]):
        change = partial(lab.write, kind, target)
        if target not in lab.targets(kind) or not lab.same(alone := play(change), untouched):
            continue
        woken = play(change, wake)
        if lab.clearly_differ(woken, alone) and gap(woken, alone) > 20 * gap(nudged, untouched):
            raise Broken(f"{kind.setter} on {target} acts only once a nudge has woken the bodies")
    for body in (body for body in few if body in lab.targets(POSE)):
        lift = partial(_lift, lab, body)
        alone, woken = play(lift, body=body), play(lift, wake, body=body)
        if not np.ptp(alone, axis=0).any() and lab.clearly_differ(woken, alone):
            raise Broken(f"{body} is lifted, and falls only once a nudge has woken it")


def _lift(lab: Lab, body: str) -> None:
    pose = lab.read(POSE, body)
    pose[2] += SHIFT
    _place(lab, body, pose)


def _come_to_rest(lab: Lab) -> tuple[int, list[str]]:
    """The fewest steps that leave most bodies quite still, and those bodies."""
    bodies = lab.targets(FORCE)[: 10 * lab.budget] if POSE in lab.offered else []
    resting, poses, best = lab.resting, [], (0, list[str]())
    lab.begin()
    for steps in range(1, 2 * (STEPS + lab.budget) + 1):
        lab.act(resting)
        if lab.over:
            break
        poses.append({body: lab.read(POSE, body).tolist() for body in bodies})
        still = [body for body in bodies if steps >= STEPS and poses[-1][body] == poses[-3][body]]
        if len(still) > len(best[1]):
            best = steps, still
        if len(still) == len(bodies):
            break
    return best


def the_limit_is_the_one_that_binds(lab: Lab) -> str | None:
    """An actuator that delivers all that it can is weakened by any factor below 1.

    The engine keeps several limits, as on the control, the actuator and the joint, and the one that
    is read and scaled is not the tightest.
    """
    names = [name for _, name in lab.need_writes(LIMIT)]
    high = [_ends(lab)[1]] * STEPS
    full, unreached = lab.trace(actions=high), []
    for name in names:
        if not lab.same(lab.trace(_scaled(lab, name, _SLIGHT), actions=high), full):
            continue
        unreached.append(name)
        if (share := _constant_share(lab, name, full)) and _is_clamped(lab, name):
            lab.trace(_scaled(lab, name, _SLIGHT), actions=high)
            raise Broken(
                f"whatever the action, {name} delivers at most {share:.3g} of its limit, so a"
                " factor above that does nothing"
            )
    if unreached == names:
        raise Inapplicable("no actuator reached its limit")
    return f"{', '.join(unreached)} did not reach a limit" if unreached else None


def limit_acts(lab: Lab) -> bool | None:
    """With every limit at 0, only the actuators that have none can still answer to the action."""
    low, high = _ends(lab)
    actions = [high] * STEPS + [low] * STEPS
    off = [_scaled(lab, name, 0.0) for name in lab.targets(LIMIT)]
    full = lab.trace(actions=actions)
    if not lab.same(lab.trace(*off, actions=actions), full):
        return True
    declared = len(LIMIT.declared(lab.capabilities))
    if len(high) > declared:  # some of the action may move the robot by other means
        return None
    first = full[:STEPS]
    turned = (lab.trace(actions=_with(high, i, low[i], STEPS)) for i in range(len(high)))
    felt = sum(lab.clearly_differ(each, first) for each in turned)
    return False if felt > declared - len(off) else None


def _ends(lab: Lab) -> tuple[Floats, Floats]:
    low, high = lab.bounds
    far_low, far_high = np.minimum(high, 0) - _LARGE, np.maximum(low, 0) + _LARGE
    return np.where(np.isinf(low), far_low, low), np.where(np.isinf(high), far_high, high)


def _scaled(lab: Lab, name: str, factor: float) -> Call:
    return partial(lab.call, LIMIT.setter, name, factor)


def _with(action: Floats, entry: int, value: float, steps: int) -> Sequence[Floats]:
    changed = action.copy()
    changed[entry] = value
    return [changed] * steps


def _constant_share(lab: Lab, name: str, full: Floats) -> float | None:
    """The share of its limit that it delivers at both ends of the action, however it has moved.

    A servo has none: it may stay under its limit, but its force varies.
    """
    low, high = _ends(lab)

    def shortfall(factor: float) -> float:
        return gap(lab.trace(_scaled(lab, name, factor), actions=[high]), full[:1])

    felt, share = 2.0**-10, _SLIGHT
    if not max(0.01, 1e3 * lab.tolerance) < shortfall(felt) < np.inf:
        return None
    while share > 1.002 * felt:
        middle = (felt * share) ** 0.5
        felt, share = (middle, share) if shortfall(middle) > lab.tolerance else (felt, middle)
    swing = [high] * 4 * STEPS + [low] * 4 * STEPS
    free = lab.trace(actions=swing)
    capped = lab.trace(_scaled(lab, name, share), actions=swing)
    return share if np.isfinite(free).all() and lab.same(capped, free) else None


def _is_clamped(lab: Lab, name: str) -> bool:
    """Whether the entry of the action that drives it gets no more out of it beyond its end."""
    (low, high), off = _ends(lab), _scaled(lab, name, 0.0)
    full, limp = lab.trace(actions=[high]), lab.trace(off, actions=[high])
    for entry in range(len(high)):
        turned = _with(high, entry, low[entry], 1)
        if lab.same(lab.trace(actions=turned), full):
            continue
        if not lab.same(lab.trace(off, actions=turned), limp):
            continue
        try:
            beyond = lab.trace(actions=_with(high, entry, 2 * high[entry] - low[entry], 1))
        except FAULTS:  # it need not take an action that is out of bounds
            return False
        return lab.same(beyond, full)
    return False
