"""Rules that writes reach the physics or the images, and can be taken back.

A write that changes nothing may only have found nothing to act on. It is blamed only where
something else shows that it had to.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refractal.api.observation import Floats
from refractal.api.world import has_primitive
from refractal.errors import RefractalError
from refractal.testing.frames import agrees, gap, in_sight, in_state, shown, unlike
from refractal.testing.lab import CLEARLY, Call, Lab, Write, once
from refractal.testing.rig import Broken, Inapplicable
from refractal.testing.rules import friction
from refractal.testing.rules.dynamics import limit_acts
from refractal.testing.writes import (
    CAMERA,
    FORCE,
    FRICTION,
    KINDS,
    LIGHT,
    LIMIT,
    MASS,
    POSE,
    SHIFT,
    Kind,
)

# Shades, out of 255, that a renderer's noise or a faint reflection could account for.
_FAINT = 8
_Play = Callable[..., Floats]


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


@once
def _inert_kinds(lab: Lab) -> dict[Kind, _Inert]:
    """The kinds whose writes did nothing to any target."""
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
    return found


def _acts(lab: Lab, tried: Write, prepare: Call) -> bool:
    kind, target = tried
    # Mass and friction show only in a body that is driven.
    driven = [(FORCE, target)] if kind in (MASS, FRICTION) and target in lab.targets(FORCE) else []
    prepare()
    without = lab.play(writes=driven)
    prepare()
    frames = lab.play(writes=[*driven, tried])
    first, view = (0, in_sight) if kind.in_images else (1, in_state)
    return lab.departure(frames[first:], without[first:], view) is not None


def _force_acts(lab: Lab) -> bool | None:
    """With a torque, since a force through a hinge turns nothing."""
    without = lab.trace()
    for body in lab.targets(FORCE)[: 2 + lab.budget]:
        pushed = lab.trace(partial(lab.push, body, 900, 700, 500, 300, 200, 100))
        if not lab.same(pushed, without):
            return True
    return False if np.isfinite(without[0]).all() else None


def _mass_acts(lab: Lab) -> bool | None:
    """A body that a force speeds up must be slower for being heavier."""
    without, verdict = lab.trace(), None
    bodies = [each for each in lab.targets(MASS) if each in lab.targets(FORCE)]
    for body in bodies[: 2 + lab.budget]:
        driven = partial(lab.push, body, 90, 70, 50)
        pushed = lab.trace(driven)
        heavier = partial(lab.call, MASS.setter, body, 64 * lab.read(MASS, body).item())
        if not lab.same(lab.trace(driven, heavier), pushed):
            return True
        if max(CLEARLY, 100 * lab.tolerance) < gap(pushed, without) < np.inf:
            verdict = False
    return verdict


def _pose_acts(lab: Lab) -> bool | None:
    """The state need not hold the place of a body that forces do not move."""
    without, verdict = lab.trace(), None
    for body in lab.loose_bodies()[: 2 + lab.budget]:
        lab.reset()
        if lab.write(POSE, body) is None:
            continue
        moved = lab.trace(partial(lab.write, POSE, body))
        if not lab.same(moved, without):
            return True
        verdict = False if 10 * lab.tolerance < SHIFT else None
    return verdict


def lights_are_all_listed(lab: Lab) -> None:
    """With every light at 0, what they lit is dark.

    A light is missing from `scene_capabilities`, such as one that follows the camera or an ambient
    one, so no perturbation can darken the scene.
    """
    lab.need_writes(LIGHT)
    lit = _shades(_images(lab))
    try:
        dark = _shades(_images(lab, *_lights_off(lab)))
    except RefractalError:
        raise Inapplicable("it refuses an intensity of 0") from None
    # A sky or a lamp keeps its brightness, and so is left out.
    if not (dimmed := lit - dark > _FAINT).any():
        raise Inapplicable("its lights show in no image")
    # What glows or mirrors the sky keeps some too, but hardly all that a camera sees does that.
    kept = float(np.median(dark[dimmed] / lit[dimmed]))
    if dark[dimmed].min() > _FAINT and kept > 0.3:
        raise Broken(f"with every light at 0, what they lit keeps {kept:.0%} of its brightness")


def _light_acts(lab: Lab) -> bool | None:
    """A body that can be seen to move is lit by something."""
    usual = _images(lab)
    try:
        if unlike(_images(lab, *_lights_off(lab)), usual, lab.tolerance):
            return True
    except RefractalError:
        return None
    for body in lab.targets(POSE)[: 2 + lab.budget // 4]:
        moved = _images(lab, partial(lab.write, POSE, body))
        if unlike(moved, usual, lab.tolerance) and np.median(_shades(usual)) > _FAINT:
            return False
    return None


def _camera_acts(lab: Lab) -> bool | None:
    """A sky looks the same from anywhere, but not in every direction."""
    usual, cameras = _images(lab), lab.targets(CAMERA)
    if unlike(_images(lab, partial(_turn, lab, cameras)), usual, lab.tolerance):
        return True
    seen = [image for name, image in usual.items() if name in cameras]
    if not seen and len(cameras) >= len(usual):  # its images go by other names
        seen = list(usual.values())
    can_turn = all(len(lab.read(CAMERA, name)) == 7 for name in cameras)
    has_detail = any(np.ptp(image, axis=(0, 1)).max() > 4 * _FAINT for image in seen)
    return False if can_turn and has_detail else None


def _turn(lab: Lab, cameras: list[str]) -> None:
    for name in cameras:
        pose = lab.read(CAMERA, name)
        pose[:3] += 0.2
        if len(pose) == 7:
            quat = pose[3:] + np.array([0.1, 0.3, -0.2, 0.25])
            pose[3:] = quat / np.linalg.norm(quat)
        lab.call(CAMERA.setter, name, pose.tolist())


def _lights_off(lab: Lab) -> list[Call]:
    return [partial(lab.call, LIGHT.setter, name, 0.0) for name in lab.targets(LIGHT)]


def _images(lab: Lab, *calls: Call) -> dict[str, Any]:
    """After a step, as not every adapter shows a write at once."""
    lab.reset()
    for call in calls:
        call()
    first = lab.frame().observation
    lab.step()
    return dict((lab.frame().observation or first)["images"])


def _shades(images: dict[str, Any]) -> Floats:
    return np.concatenate([image.max(axis=2).ravel() for image in images.values()]).astype(float)


# Whether a harder try changed something (True), had to and did not (False), or neither (None).
_HARDER: dict[Kind, Callable[[Lab], bool | None]] = {
    LIMIT: limit_acts,
    FORCE: _force_acts,
    POSE: _pose_acts,
    MASS: _mass_acts,
    FRICTION: friction.friction_acts,
    CAMERA: _camera_acts,
    LIGHT: _light_acts,
}


def writes_are_taken_back(lab: Lab) -> None:
    """The function that a setter returns undoes it exactly, or else writing the old value does.

    The write also changed something that no getter shows, such as an inertia, a priority or a
    second limit, and that stays.
    """
    writes = lab.need_writes(*(kind for kind in KINDS if kind.lasting))
    # A write rightly wakes what sleeps, so all is awake with it or without.
    wake = partial(lab.nudge, lab.targets(FORCE)[: 10 * lab.budget])
    for kind, target in writes:
        if kind is not FRICTION:
            play = partial(_driven, lab, target, wake)
            _hold(lab, kind, [target], play, partial(_write, lab, kind, target))
    for slide in friction.slides(lab)[:1] if lab.targets(FRICTION) else ():
        sliding, names = partial(slide, wake), friction.touching(lab, slide)
        for name in names:
            _hold(lab, FRICTION, [name], sliding, friction.scaled(lab, name, 0.5))
        if names and has_primitive(lab.world, "scale_friction"):
            _hold(lab, FRICTION, names, sliding, partial(lab.call, "scale_friction", names, 0.5))


def _driven(lab: Lab, target: str, wake: Call, *calls: Call) -> Floats:
    pushes = [partial(lab.push, target, 30, 20, 10, 1, 1, 1)] * (target in lab.targets(FORCE))
    return lab.trace(*calls, *pushes, wake)


def _write(lab: Lab, kind: Kind, target: str) -> object:
    lab.write(kind, target)
    return lab.returned


def _hold(lab: Lab, kind: Kind, names: list[str], play: _Play, change: Call) -> None:
    was_exact = []

    def there_and_back() -> None:
        before = {name: lab.read(kind, name) for name in names}
        was_exact.append(lab.take_back(kind, before, change()))
        for name, old in before.items():
            now = lab.read(kind, name)
            if gap(now, old) if was_exact[-1] else not agrees(now, old):
                raise Broken(f"{kind.getter}({name!r}) was {shown(old)}, and is left {shown(now)}")

    without, changed = play(), play(change)
    found = play(there_and_back)
    # What the engine derives again from the value may miss its last bit, and contacts amplify that.
    share, least = (0.001, 1e-6) if any(was_exact) else (0.25, 1e-3)
    allowed = max(share * gap(changed, without), least)
    if not lab.same(found, without) and allowed < (left := gap(found, without)) < np.inf:
        raise Broken(f"with the write to {names[0]} taken back, the state differs by {left:.3g}")
