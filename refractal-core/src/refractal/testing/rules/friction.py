"""Rules that contacts use the friction that was written."""

import itertools
from collections.abc import Iterator
from functools import partial

import attrs
import numpy as np

from refractal.api.observation import Floats
from refractal.api.world import has_primitive
from refractal.testing.frames import agrees, gap
from refractal.testing.lab import CLEARLY, STEPS, Call, Lab, once
from refractal.testing.rig import Broken, Inapplicable
from refractal.testing.writes import FORCE, FRICTION

_LOWER, _HIGHER = 0.125, 16.0
_PRESS = 30.0


@attrs.frozen(eq=False)
class Slide:
    """A body is pressed down until it lands, and then pushed along. Without one, actions drive."""

    lab: Lab
    body: str | None
    landing: int = 0

    def __call__(
        self, *writes: Call, along: float = 3.0, down: float = 1.0, watch: bool = False
    ) -> Floats:
        """The push is in multiples of the press."""
        lab, body = self.lab, self.body
        if body is None:
            return lab.trace(*writes)
        press = partial(lab.push, body, 0, 0, -_PRESS)
        land = partial(lab.wait, [lab.resting] * self.landing)
        slide = partial(lab.push, body, _PRESS * along, 0, -_PRESS * down)
        actions = [lab.resting] * STEPS
        return lab.trace(press, land, *writes, slide, actions=actions, body=body if watch else None)


@once
def slides(lab: Lab) -> list[Slide]:
    """Of a few bodies, those first that get far, as a finger does not."""
    bodies = sorted(lab.loose_bodies(), key=lambda body: body not in lab.targets(FRICTION))
    found = [Slide(lab, body, _landing(lab, body)) for body in bodies[: 2 + lab.budget // 4]]
    found.sort(key=lambda slide: not np.ptp(slide(watch=True)[:, 0]) > 0.05)
    return found[: 1 + lab.budget // 10] or [Slide(lab, None)]


def _landing(lab: Lab, body: str) -> int:
    """The steps until it stops falling, or none if it never does."""
    actions = [lab.resting] * (STEPS + lab.budget)
    heights = lab.trace(partial(lab.push, body, 0, 0, -_PRESS), actions=actions, body=body)[:, 2]
    stopped = np.flatnonzero(np.diff(heights) > -CLEARLY / 10)
    steps = int(stopped[0]) + 2 if len(stopped) else 0
    return steps if np.isfinite(heights[: steps + STEPS]).all() else 0


def scaled(lab: Lab, name: str, factor: float) -> Call:
    """By no less than the scene says that it can."""
    least = FRICTION.declared(lab.capabilities)[name].get("least_factor", 0)
    factor = max(factor, min(1.001 * least, 1))
    return lambda: lab.call(FRICTION.setter, name, (lab.read(FRICTION, name) * factor).tolist())


def _lowerable(lab: Lab) -> list[str]:
    lab.reset()
    facts = FRICTION.declared(lab.capabilities)
    return [
        name
        for name in lab.targets(FRICTION)
        # An engine may have a least friction of its own.
        if facts[name].get("least_factor", 0) < 0.4 and lab.read(FRICTION, name).max() > 1e-3
    ]


def touching(lab: Lab, slide: Slide) -> list[str]:
    """The body, what is fixed and so may be the ground, and a sample of the rest."""
    names, moving = _lowerable(lab), set(lab.targets(FORCE))
    facts = FRICTION.declared(lab.capabilities)
    fixed = [name for name in names if not moving & {name, *facts[name].get("within", ())}]
    chosen = [slide.body, *fixed[: 1 + lab.budget // 10], *names[: lab.budget // 4]]
    return [name for name in dict.fromkeys(chosen) if name in names]


def friction_acts(lab: Lab) -> bool | None:
    names, verdict = _lowerable(lab), None
    for slide in slides(lab):
        without = slide()
        for factor in (_LOWER, _HIGHER):
            writes = [scaled(lab, name, factor) for name in names[: 10 * lab.budget]]
            if not lab.same(slide(*writes), without):
                return True
        if _is_gripped_regardless(lab, slide):
            verdict = False
    return verdict


def _is_gripped_regardless(lab: Lab, slide: Slide) -> bool:
    """Whether friction holds the body back, and lowering that of all that moves changes nothing.

    Friction slows a body more for a harder press, whichever way it goes. So does a string or a
    bowl, but there the body climbs.
    """
    moving = set(lab.targets(FORCE))
    names = [name for name in _lowerable(lab) if name in moving]
    if slide.body not in names or moving.intersection(lab.targets(FRICTION)).difference(names):
        return False
    for along in (3.0, -3.0):
        light, heavy = (slide(along=along, down=down, watch=True) for down in (0.3, 6.0))
        far, near = (np.sign(along) * (path[-1, 0] - path[0, 0]) for path in (light, heavy))
        climb = np.ptp(light[:, 2])
        if not (far > max(0.01, 20 * lab.tolerance) and near < 0.85 * far and climb < 0.05 * far):
            return False
    lowered = [scaled(lab, name, _LOWER) for name in names]
    return all(lab.same(slide(*lowered, down=down), slide(down=down)) for down in (1.0, 6.0))


def contacts_use_the_friction(lab: Lab) -> None:
    """A friction that is written is the one that contacts use, be it lower or higher.

    The engine takes the larger or the smaller friction of a contact's two sides, or that of the
    side with the higher priority, and the setter writes one side alone.
    """
    lab.need_writes(FRICTION)
    was_felt = False
    for slide in slides(lab):
        without = slide()
        for name in touching(lab, slide):
            higher = slide(scaled(lab, name, _HIGHER))
            lower = slide(scaled(lab, name, _LOWER))
            was_felt |= not (lab.same(lower, without) and lab.same(higher, without))
            if lab.same(lower, without):
                if lab.clearly_differ(higher, without) and _is_no_jitter(lab, slide, name):
                    raise Broken(f"a higher friction of {name} acts, and a lower one does not")
                if name == slide.body and _is_gripped_regardless(lab, slide):
                    raise Broken(f"friction holds {name} back, and is the same when it is lowered")
            # What sticks gains nothing from more friction, but then loses nothing from a bit less.
            elif lab.same(higher, without):
                slightly = slide(scaled(lab, name, 0.999))
                if max(1e-6, 20 * lab.tolerance) < gap(slightly, without) < np.inf:
                    slide(scaled(lab, name, _HIGHER))
                    raise Broken(f"a lower friction of {name} acts, and a higher one does not")
    if not was_felt:
        raise Inapplicable("nothing that was tried touched anything")


def _is_no_jitter(lab: Lab, slide: Slide, name: str) -> bool:
    """A very high friction can shake a contact that bears no load, so a small rise must act."""
    if not lab.tolerance:
        return 0 < gap(slide(scaled(lab, name, 1.001)), slide()) < np.inf
    if name != slide.body:
        return False
    doubled, usual = slide(scaled(lab, name, 2), watch=True), slide(watch=True)
    return bool(usual[-1, 0] - doubled[-1, 0] > 20 * lab.tolerance)


def friction_is_not_masked(lab: Lab) -> None:
    """A friction acts alike after another's was set to the value that it had, or was taken back.

    The setter raises a priority or adds an override, and leaves it in place.
    """
    lab.need_writes(FRICTION)
    cases = list(itertools.islice(_pairs(lab), 2 + lab.budget // 10))
    if not cases:
        raise Inapplicable("no two things were found whose frictions act")
    for slide, name, other, without, alone in cases:
        for earlier, words in (
            (scaled(lab, other, 1.0), "set to the value that it had"),
            (partial(_lower_and_take_back, lab, other), "lowered and taken back"),
        ):
            found = slide(earlier, scaled(lab, name, _LOWER))
            if gap(found, without) < 0.05 * gap(alone, without):
                raise Broken(f"the friction of {name} stops acting once {other}'s was {words}")


def _pairs(lab: Lab) -> Iterator[tuple[Slide, str, str, Floats, Floats]]:
    """Two names whose frictions both act on one slide, and so may share a contact."""
    for slide in slides(lab):
        without, felt = slide(), dict[str, Floats]()
        for name in touching(lab, slide):
            alone = slide(scaled(lab, name, _LOWER))
            if lab.clearly_differ(alone, without):
                for other in felt:
                    yield slide, name, other, without, alone
                    yield slide, other, name, without, felt[other]
                felt[name] = alone


def _lower_and_take_back(lab: Lab, name: str) -> None:
    before = {name: lab.read(FRICTION, name)}
    lab.take_back(FRICTION, before, scaled(lab, name, _LOWER)())


def frictions_scale_together(lab: Lab) -> None:
    """`scale_friction(names, factor)` scales each of their contacts once, as `set_friction` would.

    It scales one name after another, so a contact between two of them is scaled twice.
    """
    lab.need_writes(FRICTION)
    if not has_primitive(lab.world, "scale_friction"):
        raise Inapplicable("it has no scale_friction")
    for slide in slides(lab):
        if not (names := touching(lab, slide)):
            continue
        lab.reset()
        before = {name: lab.read(FRICTION, name) for name in names}
        lab.call("scale_friction", names, 0.5)
        for name, old in before.items():
            if not agrees(new := lab.read(FRICTION, name), old * 0.5):
                raise Broken(f"a factor of 0.5 took {name} from {old.tolist()} to {new.tolist()}")
        without, wanted = slide(), slide(scaled(lab, names[0], 0.5))
        found = slide(partial(lab.call, "scale_friction", names[:1], 0.5))
        if lab.clearly_differ(wanted, without) and lab.same(found, without):
            raise Broken(f"set_friction acts on {names[0]}, and scale_friction does not")
