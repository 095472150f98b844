"""Effects that write to the world."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from refractal.effects.arguments import facts_of, number, vector
from refractal.episode.adapter import Floats
from refractal.episode.effect import Capabilities, EffectContext, WorldEffect
from refractal.episode.receipts import agree, shown
from refractal.errors import RefractalError

_STILL = (0.0, 0.0, 0.0)


class _OnNamed(WorldEffect):
    """An effect on one named thing of the scene."""

    section: ClassVar[str] = "bodies"
    noun: ClassVar[str] = "body"
    # The recorded facts that must not be false, and what it means when one is.
    facts: ClassVar[Mapping[str, str]] = {}

    def __init__(self, target: str | None) -> None:
        if target is None:
            raise RefractalError(f"it needs a target: the name of the {self.noun}")
        super().__init__(target)
        self.name = target

    def check(self, capabilities: Capabilities) -> None:
        found = facts_of(capabilities, self.section, self.noun, self.name)
        for key, meaning in self.facts.items():
            if not found.get(key, True):
                able = [
                    name
                    for name, other in sorted(capabilities[self.section].items())
                    if all(other.get(fact, True) for fact in self.facts)
                ]
                others = f"these would do: {', '.join(able[:12])}" if able else "no other would do"
                reason = found.get(f"{key}_reason", meaning)
                raise RefractalError(f"{self.noun} {self.name} {reason}; {others}")


class _Reversible(_OnNamed):
    """Changes a reading in a way that can be taken out again, and leave other windows' changes.

    An end applies the windows that are still open to the first reading. Dividing or subtracting
    would leave rounding error, and turns do not commute.
    """

    lasting: str | None = None

    @abstractmethod
    def _changed(self, values: Floats) -> Floats: ...

    @abstractmethod
    def _write(self, world: Any, values: Floats) -> None: ...

    def start(self, context: EffectContext) -> Sequence[float]:
        now = np.array(self.read(context.world), float)
        ledger = context.shared.setdefault((type(self), self.name), _Ledger(now))
        if ledger.open:
            self.confirm(context)
        else:
            ledger.first = now
        ledger.open.append(self)
        return self._settle(context.world, ledger)

    def end(self, context: EffectContext) -> Sequence[float]:
        self.confirm(context)
        ledger = context.shared[type(self), self.name]
        ledger.open.remove(self)
        return self._settle(context.world, ledger)

    def confirm(self, context: EffectContext) -> None:
        now, left = self.read(context.world), context.shared[type(self), self.name].value()
        if not agree(now, left):
            raise RefractalError(
                f"it did not last: {shown(left)} was written, and the scene made it {shown(now)}"
            )

    def _settle(self, world: Any, ledger: "_Ledger") -> Sequence[float]:
        self._write(world, wanted := ledger.value())
        return list(wanted.tolist())


@attrs.define
class _Ledger:
    first: Floats
    open: list[_Reversible] = attrs.Factory(list)

    def value(self) -> Floats:
        return functools.reduce(
            lambda values, effect: effect._changed(values), self.open, self.first
        )


class _Scaling(_Reversible):
    neutral: ClassVar = {"factor": 1.0}

    def __init__(self, target: str | None, factor: float) -> None:
        super().__init__(target)
        self.factor = number("factor", factor, low=0)
        if not self.factor:
            self.lasting = "a factor of 0 has no inverse"

    def _changed(self, values: Floats) -> Floats:
        return values * self.factor


class ScaleActuator(_Scaling):
    primitives = ("scale_actuator", "get_actuator_limit")
    section, noun = "actuators", "actuator"
    facts: ClassVar = {"force_limited": "has no force limit, so scaling it would do nothing"}

    def read(self, world: Any) -> Sequence[float]:
        limit = world.get_actuator_limit(self.name)
        return [] if limit is None else [limit]

    def _write(self, world: Any, values: Floats) -> None:
        # The primitive only multiplies, and one product can miss the last bit.
        for _ in range(3):
            if (limit := world.get_actuator_limit(self.name)) and limit != values[0]:
                world.scale_actuator(self.name, float(values[0] / limit))


class ScaleMass(_Scaling):
    primitives = ("get_body_mass", "set_body_mass")
    facts: ClassVar = {
        "dynamic": "is not moved by forces, so its mass does nothing",
        "has_mass": "is massless",
    }

    def __init__(self, target: str | None, factor: float) -> None:
        super().__init__(target, factor)
        if not self.factor:
            raise RefractalError("factor must be above 0, since a body needs mass")

    def read(self, world: Any) -> Sequence[float]:
        return [world.get_body_mass(self.name)]

    def _write(self, world: Any, values: Floats) -> None:
        world.set_body_mass(self.name, float(values[0]))


class ScaleFriction(_Scaling):
    primitives = ("get_friction", "set_friction")
    facts: ClassVar = {"friction": "does not decide the friction of its contacts"}

    def read(self, world: Any) -> Sequence[float]:
        return list(world.get_friction(self.name))

    def _write(self, world: Any, values: Floats) -> None:
        world.set_friction(self.name, values.tolist())


class ScaleLight(_Scaling):
    primitives = ("get_light_intensity", "set_light_intensity")
    section, noun = "lights", "light"
    facts: ClassVar = {"lit": "is off or black"}

    def check(self, capabilities: Capabilities) -> None:
        super().check(capabilities)
        if not any(
            camera.get("rendered", True)
            for camera in capabilities.get("cameras", {"": {}}).values()
        ):
            raise RefractalError("the scene renders no camera, so no policy would see the light")

    def read(self, world: Any) -> Sequence[float]:
        return [world.get_light_intensity(self.name)]

    def _write(self, world: Any, values: Floats) -> None:
        world.set_light_intensity(self.name, float(values[0]))


class ApplyForce(_Reversible):
    primitives = ("apply_force", "get_applied_wrench")
    neutral: ClassVar = {"wrench": 0.0}
    facts: ClassVar = {"dynamic": "is not moved by forces"}

    def __init__(self, target: str | None, wrench: Sequence[float]) -> None:
        super().__init__(target)
        self.wrench: Floats = np.array([*vector("wrench", wrench, 3, 6), 0.0, 0.0, 0.0][:6])

    def read(self, world: Any) -> Sequence[float]:
        return list(world.get_applied_wrench(self.name))

    def _changed(self, values: Floats) -> Floats:
        return values + self.wrench

    def _write(self, world: Any, values: Floats) -> None:
        world.apply_force(self.name, values.tolist())


class DisplaceBody(_OnNamed):
    primitives = ("get_body_pose", "set_body_pose")
    neutral: ClassVar = {"delta": 0.0}
    facts: ClassVar = {"movable": "cannot be moved"}
    lasting = "the body moves on by itself, so moving it back would be a second displacement"

    def __init__(self, target: str | None, delta: Sequence[float]) -> None:
        super().__init__(target)
        self.delta = vector("delta", delta, 3)

    def read(self, world: Any) -> Sequence[float]:
        return list(world.get_body_pose(self.name))

    def start(self, context: EffectContext) -> Sequence[float]:
        pose = np.array(self.read(context.world), float)
        pose[:3] += self.delta
        # Writing a pose back can move its last bits, which would pass for a change.
        if any(self.delta):
            context.world.set_body_pose(self.name, pose.tolist())
        return list(pose.tolist())


class MoveCamera(_Reversible):
    """`delta` and `rotate`, a rotation vector, are in the frame that the camera is mounted in."""

    primitives = ("get_camera_pose", "set_camera_pose")
    neutral: ClassVar = {"delta": 0.0, "rotate": 0.0}
    section, noun = "cameras", "camera"
    facts: ClassVar = {
        "rendered": "is not rendered, so no policy would see it move",
        "movable": "cannot be moved",
    }

    def __init__(
        self,
        target: str | None,
        delta: Sequence[float] = _STILL,
        rotate: Sequence[float] = _STILL,
    ) -> None:
        super().__init__(target)
        self.delta, self.rotate = np.array(vector("delta", delta, 3)), vector("rotate", rotate, 3)
        if delta is _STILL and rotate is _STILL:
            raise RefractalError("it needs delta, rotate or both")

    def read(self, world: Any) -> Sequence[float]:
        return list(world.get_camera_pose(self.name))

    def _changed(self, values: Floats) -> Floats:
        moved = np.concatenate([values[:3] + self.delta, values[3:]])
        return _turned(moved, np.array(self.rotate)) if any(self.rotate) else moved

    def _write(self, world: Any, values: Floats) -> None:
        world.set_camera_pose(self.name, values.tolist())


def _turned(pose: Floats, rotation: Floats) -> Floats:
    angle = math.hypot(*rotation)
    w, v = math.cos(angle / 2), math.sin(angle / 2) * rotation / angle
    qw, qv = pose[3], pose[4:]
    return np.concatenate([pose[:3], [w * qw - v @ qv], w * qv + qw * v + np.cross(v, qv)])
