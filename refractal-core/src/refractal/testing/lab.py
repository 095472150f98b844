"""What the rules share: the adapter under test, a diary of the calls made, and a plain episode."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from refractal.api.observation import Floats
from refractal.api.simulator import BatchAdapter, Placement, Start
from refractal.api.world import World, has_primitive
from refractal.errors import RefractalError
from refractal.testing.rig import FLAGS, Broken, Frame, Rig, gap, global_seed, unlike
from refractal.testing.writes import FRICTION, KINDS, LIMIT, Kind, agrees, shown

STEPS = 4
Opener = Callable[[Placement], BatchAdapter]
Write = tuple[Kind, str]
# How two frames differ, if by more than a tolerance.
View = Callable[[Frame, Frame, float], str | None]
_Found = TypeVar("_Found")


class Inapplicable(Exception):
    """A rule does not apply; the argument says why."""


@attrs.frozen(kw_only=True)
class Subject:
    """`original` opens the class that a subclass replaces, and `scene` goes to the probe."""

    open: Opener
    starts: Sequence[Start]
    original: Opener | None = None
    scene: Any = None


class Lab:
    """Only one adapter is open at a time, as some simulators allow no more.

    `calls` has those made for the present rule, in words.
    """

    def __init__(self, subject: Subject, budget: int, seed: int) -> None:
        self.subject, self.budget, self.seed = subject, budget, seed
        self.calls: list[str] = []
        self.findings: dict[object, Any] = {}
        # What the setter of the last `write` returned.
        self.returned: object = None
        self.targets, self.action = cache(self._targets), cache(self._action)
        self._rig: Rig | None = None

    @property
    def rig(self) -> Rig:
        return self._rig or self.fresh()

    @property
    def world(self) -> World:
        return self.rig.world()

    def read(self, kind: Kind, target: str) -> Floats:
        return kind.read(self.world, target)

    def fresh(self, width: int = 1, opener: Opener | None = None, ambient: int = 0) -> Rig:
        self.close()
        self.calls.append("open" if width == 1 else f"open {width} lanes")
        with global_seed(ambient):
            self._rig = Rig((opener or self.subject.open)(Placement(width=width)), ambient)
        if (found := self._rig.worlds.width) != width:
            raise Broken(f"its width is {found}, and placement.width is {width}")
        return self._rig

    def close(self) -> None:
        rig, self._rig = self._rig, None
        if rig:
            rig.worlds.close()

    @property
    def tolerance(self) -> float:
        return self.rig.worlds.tolerance

    def reset(self, start: Start | int = 0, lane: int = 0) -> None:
        self.reset_together({lane: start})

    def reset_together(self, by_lane: Mapping[int, Start | int]) -> None:
        """A number picks one of the subject's starts."""
        known = self.subject.starts
        starts = {n: known[s % len(known)] if isinstance(s, int) else s for n, s in by_lane.items()}
        rig = self.rig
        said = (f"reset({dict(s.params)}, seed={s.seed}){_in(n)}" for n, s in starts.items())
        self.calls.append(", together with ".join(said))
        rig.reset(starts)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The action's, infinite where it has none."""
        spec = self.rig.worlds.action_spec
        low, high = (
            np.array(ends, float)
            if ends is not None and np.size(ends)
            else np.full(spec.size, np.inf)
            for ends in (spec.low, spec.high)
        )
        # Gymnasium writes "no bound" as the largest float, too.
        return np.where(np.abs(low) < 1e30, low, -np.inf), np.where(
            np.abs(high) < 1e30, high, np.inf
        )

    def _action(self, number: int) -> Floats:
        """Near the ends of its range, where a limit shows."""
        spec, rng = self.rig.worlds.action_spec, np.random.default_rng([self.seed, number])
        low, high = self.bounds
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        low = np.where(has_low, low, np.where(has_high & (high <= -1), high - 2, -1))
        high = np.where(has_high, high, np.where(low >= 1, low + 2, 1))
        side = rng.uniform(0.6, 0.9, spec.size) * np.random.default_rng(self.seed).choice(
            [-1, 1], spec.size
        )
        return np.asarray((high + low) / 2 + (-1) ** number * side * (high - low) / 2)

    def step(self, number: int = 0, observe: bool = True, lane: int = 0) -> None:
        self.act(self.action(number), observe, lane)

    def act(self, action: Floats, observe: bool = False, lane: int = 0) -> None:
        hint = "" if observe else ", observe=False"
        self.calls.append(f"step({action.round(2).tolist()}{hint}){_in(lane)}")
        self.rig.step({lane: action}, [lane] * observe)

    def write(self, kind: Kind, target: str, lane: int = 0) -> Floats | None:
        """What should now read back; None if the adapter refuses, as it may past a joint's end."""
        self.calls.append(f"{kind.setter}({target!r}, ...){_in(lane)}")
        try:
            call, wanted, self.returned = kind.write(self.rig.world(lane), target)
        except RefractalError as refusal:
            self.calls[-1] += f", refused: {refusal}"
            self.returned = None
            return None
        self.calls[-1] = call + _in(lane)
        return wanted

    def call(self, primitive: str, target: object, value: Any) -> object:
        self.calls.append(f"{primitive}({target!r}, {np.round(value, 4).tolist()})")
        return getattr(self.world, primitive)(target, value)

    def undo(self, returned: object) -> bool:
        """Take a write back, if its setter returned the means."""
        if callable(returned):
            self.calls.append("call what that returned")
            returned()
        return callable(returned)

    def play(self, start: Start | int = 0, writes: Sequence[Write] = ()) -> list[Frame]:
        """The frames of a short episode: after the reset and the writes, and after each step."""
        self.reset(start)
        for kind, target in writes:
            self.write(kind, target)
        frames = [self.rig.frame()]
        for number in range(STEPS):
            self.step(number * 2 // STEPS)
            frames.append(self.rig.frame())
            if self.rig.over:
                break
        return frames

    @cached_property
    def plain(self) -> list[Frame]:
        """The first episode of a new adapter."""
        self.fresh()
        return self.play()

    @cached_property
    def capabilities(self) -> dict[str, Any]:
        self.reset()
        holders = (self.world, cast(World, self.rig.worlds))
        holder = next((each for each in holders if has_primitive(each, "scene_capabilities")), None)
        found = {} if holder is None else dict(holder.scene_capabilities(self.subject.scene))
        for section in dict.fromkeys(
            name for kind in KINDS for name in (kind.section, *kind.parts)
        ):
            named = found.get(section, {})
            if not isinstance(named, Mapping) or not all(
                isinstance(facts, Mapping) for facts in named.values()
            ):
                raise Broken(
                    f"scene_capabilities must map each of its {section} to a dict of facts"
                )
        return found

    @cached_property
    def offered(self) -> list[Kind]:
        self.reset()
        return [kind for kind in KINDS if kind.offered_by(self.world)]

    def _targets(self, kind: Kind) -> list[str]:
        """All that are declared able, with those first that can also be moved."""
        if kind not in self.offered:
            return []
        if kind.in_images and not self.plain[0].observation.get("images"):
            return []
        found = kind.targets(self.capabilities)
        random.Random(self.seed).shuffle(found)
        facts = self.capabilities.get(kind.section, {})
        return sorted(
            found, key=lambda name: name not in facts or not facts[name].get("movable", True)
        )

    @cached_property
    def writes(self) -> list[Write]:
        """A sample of each kind, which grows with the budget."""
        most = max(self.budget // 4, 1)
        return [(kind, target) for kind in KINDS for target in self.targets(kind)[:most]]

    def need_writes(self, *kinds: Kind) -> list[Write]:
        if found := [each for each in self.writes if each[0] in (kinds or KINDS)]:
            return found
        what = " or ".join(kind.setter for kind in kinds) or "a world primitive"
        raise Inapplicable(f"scene_capabilities names nothing for {what}")

    def readings(self) -> dict[str, Floats]:
        """Of the sampled values that only a write should change."""
        return {f"{k.getter}({name!r})": self.read(k, name) for k, name in self.writes if k.lasting}

    def shared_with(self, kind: Kind, target: str) -> set[str]:
        """The readings that a write may change: its own, and those that are partly the same thing.

        A contact has two sides, and one actuator may go by several names.
        """
        names = [name for each, name in self.writes if each is kind]
        if kind is LIMIT:
            names = [name for name in names if self._covers(name) & self._covers(target)]
        elif kind is not FRICTION:
            names = [target]
        return {f"{kind.getter}({name!r})" for name in names}

    def _covers(self, actuator: str) -> set[str]:
        return {actuator, *self.capabilities["actuators"][actuator].get("within", ())}

    def drifts(self, before: Mapping[str, Floats]) -> Iterator[tuple[str, str, str]]:
        """Each of the `readings` that is not as it was: its name, and its old and new value."""
        for name, value in self.readings().items():
            if not agrees(value, before[name]):
                yield name, shown(before[name]), shown(value)

    def departure(self, ours: list[Frame], theirs: list[Frame], *views: View) -> str | None:
        """How two episodes differ, in these views or else in both."""
        for view in views or VIEWS:
            for step, (first, second) in enumerate(zip(ours, theirs, strict=False)):
                if found := view(first, second, self.tolerance):
                    return f"{found} {f'after {step} steps' if step else 'before the first step'}"
            if len(ours) != len(theirs):
                return "one of them ends sooner"
        return None

    def expect_plain(self, frames: list[Frame], what: str, *views: View) -> None:
        if found := self.departure(frames, self.plain, *views):
            raise Broken(f"{what}, {found}")


def in_state(first: Frame, second: Frame, tolerance: float) -> str | None:
    if (size := gap(first.state, second.state)) > tolerance:
        return f"the state differs by {size:.3g}"
    for flag in FLAGS:
        if (said := getattr(first.report, flag)) != getattr(second.report, flag):
            return f"{flag} is {said} and not {not said}"
    return None


def in_sight(first: Frame, second: Frame, tolerance: float) -> str | None:
    field = unlike(first.observation, second.observation, tolerance)
    return f"{field} differs" if field else None


VIEWS = (in_state, in_sight)


def once(find: Callable[[Lab], _Found]) -> Callable[[Lab], _Found]:
    """For what several rules need, and takes episodes to find."""

    def found(lab: Lab) -> _Found:
        if find not in lab.findings:
            lab.findings[find] = find(lab)
        return cast(_Found, lab.findings[find])

    return found


def _in(lane: int) -> str:
    return f" in lane {lane}" if lane else ""
