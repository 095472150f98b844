"""Rules that writes reach the physics or the images. Each docstring is a promise and a cause.

A write that changes nothing may only have found nothing to act on. It is blamed only where
something else shows that it had to.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from refractal.testing import friction, limits, seeing
from refractal.testing.lab import Lab, Write
from refractal.testing.rig import Broken, gap
from refractal.testing.trials import CLEARLY, is_whole, loose_bodies, push, same, trace, write
from refractal.testing.writes import CAMERA, FORCE, FRICTION, LIGHT, LIMIT, MASS, POSE, SHIFT, Kind

# Whether a harder try changed something (True), had to and did not (False), or neither (None).
_HarderTry = Callable[[Lab], bool | None]


class _Inert(NamedTuple):
    acts_at_first: bool
    had_to_act: bool
    calls: list[str]


def writes_act(lab: Lab) -> str | None:
    """Each kind of write changes what the physics, or a camera, then does.

    The setter stores the value where only the getter looks, or in a model that a reset replaced.
    """
    inert = {kind: each for kind, each in _inert_kinds(lab).items() if not each.acts_at_first}
    if broken := [kind for kind, each in inert.items() if each.had_to_act]:
        lab.calls[:] = inert[broken[0]].calls
        setters = " or ".join(kind.setter for kind in broken)
        raise Broken(f"episodes are the same with and without {setters}, on any target")
    untried = [kind.setter for kind in lab.offered if not lab.targets(kind)]
    notes = [f"no target was found on which to try {', '.join(untried)}"] * bool(untried)
    if inert:
        setters = ", ".join(kind.setter for kind in inert)
        notes.append(f"these episodes may have given {setters} nothing to act on")
    return "; ".join(notes) or None


def writes_act_after_a_reset(lab: Lab) -> None:
    """Writes act in every episode, and not only in the first.

    A handle is kept across resets, and addresses a model that has been replaced.
    """
    if inert := {kind: each for kind, each in _inert_kinds(lab).items() if each.acts_at_first}:
        lab.calls[:] = next(iter(inert.values())).calls
        setters = " and ".join(kind.setter for kind in inert)
        raise Broken(f"{setters} acts in an adapter's first episode, and in no other")


def _inert_kinds(lab: Lab) -> dict[Kind, _Inert]:
    """The kinds whose writes did nothing to any target."""
    if _inert_kinds not in lab.findings:
        found = {}
        for kind in dict.fromkeys(kind for kind, _ in lab.need_writes()):
            writes = [(kind, target) for target in lab.targets(kind)[: 2 + lab.budget // 2]]
            if any(_acts(lab, each, lab.calls.clear) for each in writes):
                continue
            calls = lab.calls[:]
            if any(_acts(lab, each, lab.fresh) for each in writes[:3]):
                found[kind] = _Inert(True, True, calls)
            elif not (acted := _HARDER[kind](lab)):
                found[kind] = _Inert(False, acted is False, calls)
        lab.findings[_inert_kinds] = found
    return dict(lab.findings[_inert_kinds])


def _acts(lab: Lab, tried: Write, prepare: Callable[[], object]) -> bool:
    kind, target = tried
    # Mass and friction show only in a body that is driven.
    driven = [(FORCE, target)] if kind in (MASS, FRICTION) and target in lab.targets(FORCE) else []
    prepare()
    without = lab.play(writes=driven)
    prepare()
    frames = lab.play(writes=[*driven, tried])
    first = 0 if kind.in_images else 1
    return lab.departure(frames[first:], without[first:], seen=kind.in_images) is not None


def _force_acts(lab: Lab) -> bool | None:
    """With a torque, since a force through a hinge turns nothing."""
    without = trace(lab)
    for body in lab.targets(FORCE)[: 2 + lab.budget]:
        if not same(lab, trace(lab, push(lab, body, 900, 700, 500, 300, 200, 100)), without):
            return True
    return False if is_whole(without[0]) else None


def _mass_acts(lab: Lab) -> bool | None:
    """A body that a force speeds up must be slower for being heavier."""
    without, verdict = trace(lab), None
    bodies = [each for each in lab.targets(MASS) if each in lab.targets(FORCE)]
    for body in bodies[: 2 + lab.budget]:
        driven = push(lab, body, 90, 70, 50)
        pushed = trace(lab, driven)
        heavier = write(lab, MASS.setter, body, 64 * MASS.read(lab.rig.world(), body).item())
        if not same(lab, trace(lab, driven, heavier), pushed):
            return True
        if max(CLEARLY, 100 * lab.tolerance) < gap(pushed, without) < np.inf:
            verdict = False
    return verdict


def _pose_acts(lab: Lab) -> bool | None:
    """The state need not hold the place of a body that forces do not move."""
    without, verdict = trace(lab), None
    for body in loose_bodies(lab)[: 2 + lab.budget]:
        lab.reset()
        if lab.write(POSE, body) is None:
            continue
        moved = trace(lab, partial(lab.write, POSE, body))
        if not same(lab, moved, without):
            return True
        verdict = False if 10 * lab.tolerance < SHIFT else None
    return verdict


_HARDER: dict[Kind, _HarderTry] = {
    LIMIT: limits.acts,
    FORCE: _force_acts,
    POSE: _pose_acts,
    MASS: _mass_acts,
    FRICTION: friction.acts,
    CAMERA: seeing.camera_acts,
    LIGHT: seeing.light_acts,
}
