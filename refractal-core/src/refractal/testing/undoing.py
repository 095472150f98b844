"""The rule for ending a perturbation. Its docstring is the promise and the usual cause."""

from collections.abc import Callable
from functools import partial

import numpy as np

from refractal.api.observation import Floats
from refractal.testing import friction
from refractal.testing.lab import Lab
from refractal.testing.rig import Broken, gap
from refractal.testing.trials import Call, nudge, push, same, trace, write
from refractal.testing.writes import FORCE, FRICTION, KINDS, LIMIT, Kind, agrees, shown

_Play = Callable[..., Floats]


def writes_are_taken_back(lab: Lab) -> None:
    """The function that a setter returns undoes it exactly, or else writing the old value does.

    The write also changed something that no getter shows, such as an inertia, a priority or a
    second limit, and that stays.
    """
    writes = lab.need_writes(*(kind for kind in KINDS if kind.lasting))
    # A write rightly wakes what sleeps, so all is awake with it or without.
    wake = nudge(lab, lab.targets(FORCE)[: 10 * lab.budget])
    for kind, target in writes:
        if kind is not FRICTION:
            _hold(
                lab, kind, [target], partial(_driven, lab, target, wake), _setter(lab, kind, target)
            )
    for slide in friction.slides(lab)[:1] if lab.targets(FRICTION) else ():
        sliding, names = partial(slide, wake), friction.touching(lab, slide)
        for name in names:
            _hold(lab, FRICTION, [name], sliding, friction.scaled(lab, name, 0.5))
        if names and callable(getattr(lab.rig.world(), "scale_friction", None)):
            _hold(lab, FRICTION, names, sliding, write(lab, "scale_friction", names, 0.5))


def _driven(lab: Lab, target: str, wake: Call, *calls: Call) -> Floats:
    pushes = [push(lab, target, 30, 20, 10, 1, 1, 1)] * (target in lab.targets(FORCE))
    return trace(lab, *calls, *pushes, wake)


def _setter(lab: Lab, kind: Kind, target: str) -> Call:
    def call() -> object:
        lab.write(kind, target)
        return lab.returned

    return call


def _hold(lab: Lab, kind: Kind, names: list[str], play: _Play, change: Call) -> None:
    was_exact = []

    def there_and_back() -> None:
        world = lab.rig.world()
        before = {name: kind.read(world, name) for name in names}
        was_exact.append(lab.undo(change()))
        for name, old in before.items():
            if not was_exact[-1]:
                _write_back(lab, kind, name, old)
        for name, old in before.items():
            now = kind.read(world, name)
            if gap(now, old) if was_exact[-1] else not agrees(now, old):
                raise Broken(f"{kind.getter}({name!r}) was {shown(old)}, and is left {shown(now)}")

    without, changed = play(), play(change)
    found = play(there_and_back)
    # What the engine derives again from the value may miss its last bit, and contacts amplify that.
    share, least = (0.001, 1e-6) if any(was_exact) else (0.25, 1e-3)
    allowed = max(share * gap(changed, without), least)
    if not same(lab, found, without) and allowed < (left := gap(found, without)) < np.inf:
        raise Broken(f"with the write to {names[0]} taken back, the state differs by {left:.3g}")


def _write_back(lab: Lab, kind: Kind, name: str, old: Floats) -> None:
    if kind is not LIMIT:
        lab.call(kind.setter, name, kind.argument(old))
    elif now := kind.read(lab.rig.world(), name).item():
        lab.call(kind.setter, name, old.item() / now)
