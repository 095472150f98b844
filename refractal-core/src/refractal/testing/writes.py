"""The kinds of thing that primitives write, and how the kit writes and reads each."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from types import NoneType
from typing import Any, get_type_hints

import attrs
import numpy as np

from refractal.api.observation import Floats
from refractal.api.world import (
    Capabilities,
    DimsLights,
    HasFriction,
    LimitsActuators,
    MovesBodies,
    MovesCameras,
    PushesBodies,
    WeighsBodies,
    World,
    accessors,
    has_primitive,
)
from refractal.errors import RefractalError

# What single precision leaves of a pose that is read and written, or taken off a lane's origin.
ROUNDING = 1e-4
# Small, and along each axis in turn, since a body on rails may refuse some directions.
SHIFT = 0.03
_SHIFTS = [sign * SHIFT * axis for sign in (1, -1) for axis in np.eye(3)]


@attrs.frozen
class Kind:
    """`ability` is its protocol. A target is a name in `section` for which all `facts` hold.

    `changed` gives clearly different values to try in turn. `parts` are further sections, whose
    names the same primitives take.
    """

    ability: type
    section: str
    facts: tuple[str, ...]
    changed: Callable[[World, str, Floats], list[Floats]]
    in_images: bool = False
    parts: tuple[str, ...] = ()

    @cached_property
    def getter(self) -> str:
        return accessors(self.ability)[0]

    @cached_property
    def setter(self) -> str:
        return accessors(self.ability)[1]

    @cached_property
    def lasting(self) -> bool:
        """Whether a write stays, and so can be undone."""
        return get_type_hints(getattr(World, self.setter))["return"] is not NoneType

    def offered_by(self, world: World) -> bool:
        return has_primitive(world, self.getter) and has_primitive(world, self.setter)

    def declared(self, capabilities: Capabilities) -> dict[str, Mapping[str, Any]]:
        """Each name's facts. A name that two sections have is the first one's."""
        found: dict[str, Mapping[str, Any]] = {}
        for section in (self.section, *self.parts):
            for name, facts in capabilities.get(section, {}).items():
                found.setdefault(name, facts)
        return found

    def targets(self, capabilities: Capabilities) -> list[str]:
        named = self.declared(capabilities).items()
        return [name for name, facts in named if all(facts.get(f, True) for f in self.facts)]

    def read(self, world: World, target: str) -> Floats:
        value = getattr(world, self.getter)(target)
        return np.array([] if value is None else value, float).reshape(-1)

    def write(self, world: World, target: str) -> tuple[str, Floats, object]:
        """The call that was made, what should now read back, and what the setter returned."""
        *first, last = self.changed(world, target, self.read(world, target))
        for value in first:
            with suppress(RefractalError):
                return self._set(world, target, value)
        return self._set(world, target, last)

    def argument(self, value: Floats) -> Any:
        """What the setter takes to replace a reading with this one."""
        is_number = get_type_hints(getattr(World, self.getter))["return"] is float
        return value.item() if is_number else value.tolist()

    def _set(self, world: World, target: str, value: Floats) -> tuple[str, Floats, object]:
        argument = _WEAKER if self is LIMIT else self.argument(value)
        returned = getattr(world, self.setter)(target, argument)
        return f"{self.setter}({target!r}, {np.round(argument, 4).tolist()})", value, returned


def mass_of(world: World, body: str) -> float:
    """Or a guess, by which to size a push."""
    return float((has_primitive(world, MASS.getter) and world.get_body_mass(body)) or 0.3)


def _pushed(world: World, target: str, now: Floats) -> list[Floats]:
    """Sideways and down, at several g, so that a resting body slides."""
    return [now / 2 + mass_of(world, target) * np.array([30.0, 20.0, -10.0, 0, 0, 0])]


def _shifted(_world: World, _target: str, now: Floats) -> list[Floats]:
    return [np.concatenate([now[:3] + shift, now[3:]]) for shift in _SHIFTS]


def _scaled(*factors: float) -> Callable[[World, str, Floats], list[Floats]]:
    return lambda _world, _target, now: [now * factor for factor in factors]


_WEAKER = 2**-7
LIMIT = Kind(LimitsActuators, "actuators", ("force_limited",), _scaled(_WEAKER))
FORCE = Kind(PushesBodies, "bodies", ("dynamic",), _pushed)
POSE = Kind(MovesBodies, "bodies", ("movable",), _shifted)
MASS = Kind(WeighsBodies, "bodies", ("dynamic", "has_mass"), _scaled(4))
FRICTION = Kind(HasFriction, "bodies", ("friction",), _scaled(0.125, 4), parts=("geoms", "pairs"))
CAMERA = Kind(MovesCameras, "cameras", ("rendered", "movable"), _shifted, in_images=True)
LIGHT = Kind(DimsLights, "lights", ("lit",), _scaled(0.25), in_images=True)
KINDS = (LIMIT, FORCE, POSE, MASS, FRICTION, CAMERA, LIGHT)
