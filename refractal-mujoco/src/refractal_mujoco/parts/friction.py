"""Reading and writing the sliding friction that contacts use.

Between geoms of equal priority MuJoCo takes the larger friction. A geom of higher priority dictates
the friction, but also every other parameter of the contact. So a write works out the friction that
each possible contact should have, and then finds an edit that gives exactly that: to the named
geoms' values, to their priorities, to other geoms' values, or else to the contacts themselves.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import mujoco
import numpy as np

from refractal import Floats, Mask, RefractalError, Undo, did_you_mean
from refractal_mujoco.parts.contacts import Contacts, colliding, surfaces
from refractal_mujoco.parts.names import find, names_of
from refractal_mujoco.parts.overrides import (
    Overrides,
    check_possible,
    overrides_of,
    set_overrides,
    witness_of,
)
from refractal_mujoco.parts.sleep import wake

# With more colliding geoms, a table of all contacts costs more than overriding them does.
_MOST_SOLVED = 300
_NO_CONTACTS = int(mujoco.mjtDisableBit.mjDSBL_CONTACT) | int(
    mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
)


@attrs.frozen
class Patch:
    """What a name stands for: a body's own colliding geoms, one geom, or one <pair>."""

    geoms: tuple[int, ...] = ()
    pairs: tuple[int, ...] = ()

    def rows(self, contacts: Contacts) -> Mask:
        return (contacts.of(self.geoms) | np.isin(contacts.pair, self.pairs)) & (
            contacts.has_friction
        )

    def parts(self) -> list["Patch"]:
        return [Patch((geom,)) for geom in self.geoms] or [self]


def patch_named(model: Any, name: str) -> Patch:
    """A body comes before a geom of its name, unless it has nothing that collides."""
    if (body := find(model, "body", name)) is not None:
        own = np.flatnonzero(colliding(model) & (model.geom_bodyid == body))
        if len(own):
            return Patch(tuple(own.tolist()))
    if not name.startswith("#"):
        if (geom := find(model, "geom", name)) is not None:
            return Patch((geom,))
        if (pair := find(model, "pair", name)) is not None:
            return Patch(pairs=(pair,))
    if body is None:
        known = [each for kind in ("body", "geom", "pair") for each in names_of(model, kind)]
        hint = did_you_mean(name, known)
        raise RefractalError(f"the model has no body, geom or pair named {name!r}{hint}")
    return Patch()


def why_no_friction(model: Any, touches: bool, slides: bool) -> str | None:
    """Why no edit could give something's contacts a friction, if that is so."""
    if model.opt.disableflags & _NO_CONTACTS:
        return "has no contacts, since the model disables them"
    if not touches:
        return "has no geom of its own that can collide with anything"
    if not slides:
        return 'has only frictionless contacts; give it condim="3" in the model'
    if model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE):
        return 'has no friction of its own while the model has <flag override="enable"/>'
    return None


def check_friction(model: Any, name: str) -> Patch:
    patch = patch_named(model, name)
    contacts = Contacts(model, patch.geoms)
    touches = bool(patch.pairs or contacts.of(patch.geoms).any())
    if reason := why_no_friction(model, touches, bool(patch.rows(contacts).any())):
        raise RefractalError(f"{name} {reason}")
    return patch


def read_friction(model: Any, patch: Patch) -> list[float]:
    """For each geom in turn, the different frictions of its contacts, from the lowest."""
    contacts = Contacts(model, patch.geoms)
    return [float(contacts.sliding[rows].min()) for rows in _classes(contacts, patch)]


def _classes(contacts: Contacts, patch: Patch) -> Iterator[Mask]:
    for part in patch.parts():
        rows, sliding = part.rows(contacts), contacts.sliding
        while rows.any():
            # Values that differ only by rounding would part and join as they are scaled.
            alike = rows & (sliding <= sliding[rows].min() * (1 + 1e-6))
            yield alike
            rows = rows & ~alike


def replace_friction(model: Any, data: Any, patch: Patch, values: Floats) -> Undo:
    """`values` are those that `read_friction` is to give, or else one for each geom."""

    def wanted(contacts: Contacts) -> Floats:
        classes, result = list(_classes(contacts, patch)), contacts.sliding.copy()
        if len(values) != len(classes):
            classes = [part.rows(contacts) for part in patch.parts()]
        for rows, value in zip(classes, values, strict=True):
            result[rows] = value
        return result

    return _write(model, data, [patch], wanted)


def scale_friction(model: Any, data: Any, patches: Sequence[Patch], factor: float) -> Undo:
    """A contact between two of the patches is scaled once."""
    whole = _joined(patches)

    def wanted(contacts: Contacts) -> Floats:
        return np.where(whole.rows(contacts), contacts.sliding * factor, contacts.sliding)

    return _write(model, data, patches, wanted)


def assign_frictions(model: Any, data: Any, frictions: Mapping[Patch, float]) -> None:
    """Where two patches meet, the higher priority decides, or else the larger value."""
    asked, priority = np.full(model.ngeom + model.nflex, np.nan), surfaces(model, "priority")
    # A geom's own value comes after its body's.
    for patch in sorted(frictions, key=lambda patch: -len(patch.geoms)):
        asked[list(patch.geoms)] = frictions[patch]

    def wanted(contacts: Contacts) -> Floats:
        ruled = contacts.ruled(asked, priority, np.fmax)
        either = np.fmax(asked[contacts.first], asked[contacts.second])
        result = np.where(np.isnan(ruled), either, ruled)
        for patch, value in frictions.items():
            result[np.isin(contacts.pair, patch.pairs)] = value
        return np.where(np.isnan(result) | ~contacts.has_friction, contacts.sliding, result)

    _write(model, data, list(frictions), wanted)


def dictates(model: Any, patch: Patch) -> bool:
    """Whether the patch outranks all that it meets, so that its geoms' values are enough."""
    contacts = Contacts(model, patch.geoms)
    rulers = contacts.ruled(
        np.arange(model.ngeom + model.nflex), surfaces(model, "priority"), lambda *_: -1
    )
    return bool((np.isin(rulers, patch.geoms) & contacts.mixed)[patch.rows(contacts)].all())


def can_touch(model: Any, first: Patch, second: Patch) -> bool:
    contacts = Contacts(model, first.geoms)
    apart = not set(first.geoms) & set(second.geoms) and first.geoms and second.geoms
    return bool(apart and (first.rows(contacts) & second.rows(contacts)).any())


def _joined(patches: Sequence[Patch]) -> Patch:
    return Patch(
        tuple(sorted({geom for patch in patches for geom in patch.geoms})),
        tuple(pair for patch in patches for pair in patch.pairs),
    )


@attrs.frozen(eq=False)
class _Edit:
    """Everything that decides the sliding friction of a model's contacts."""

    friction: Floats
    priority: Any
    pairs: Floats
    overrides: Overrides
    witness: int | None

    @classmethod
    def of(cls, model: Any) -> "_Edit":
        friction, priority = surfaces(model, "friction")[:, 0], surfaces(model, "priority")
        pairs = model.pair_friction[:, :2].copy()
        return cls(friction, priority, pairs, overrides_of(model), witness_of(model))

    def apply(self, model: Any, data: Any) -> None:
        model.geom_friction[:, 0] = self.friction[: model.ngeom]
        model.geom_priority[:] = self.priority[: model.ngeom]
        model.pair_friction[:, :2] = self.pairs
        set_overrides(model, data, self.overrides, self.witness)

    def is_like(self, other: "_Edit") -> bool:
        fields = zip(*(attrs.astuple(e, recurse=False)[:3] for e in (self, other)), strict=True)
        return all(np.array_equal(*both) for both in fields) and self.overrides == other.overrides


def _write(
    model: Any, data: Any, patches: Sequence[Patch], wanted: Callable[[Contacts], Floats]
) -> Undo:
    whole, before = _joined(patches), _Edit.of(model)
    own = Contacts(model, whole.geoms)
    rows = whole.rows(own)
    earlier = own.sliding[rows]
    if (lowest := wanted(own)[rows].min(initial=0)) < 0:
        raise RefractalError(f"a friction must be 0 or more, not {lowest}")
    after = _solve(own, whole.geoms, wanted, before)
    paired = np.concatenate([own.first[rows & ~own.mixed], own.second[rows & ~own.mixed]])
    moving = [b for b in model.geom_bodyid[paired].tolist() if model.body_weldid[b]]
    bodies = [*model.geom_bodyid[list(whole.geoms)].tolist(), *moving]

    def put(edit: _Edit) -> None:
        edit.apply(model, data)
        wake(model, data, bodies)

    def as_earlier(contacts: Contacts) -> Floats:
        result = contacts.sliding.copy()
        result[whole.rows(contacts)] = earlier
        return result

    def undo() -> None:
        # A later edit may lean on this one, and must keep what it achieved.
        if after.is_like(_Edit.of(model)):
            put(before)
        else:
            _write(model, data, patches, as_earlier)

    put(after)
    return undo


def _solve(
    own: Contacts, geoms: Sequence[int], wanted: Callable[[Contacts], Floats], now: _Edit
) -> _Edit:
    """The least intrusive edit that gives every contact the friction that is wanted."""
    model, values = own.model, wanted(own)
    now = attrs.evolve(now, pairs=values[~own.mixed].reshape(-1, 2))
    if not geoms:
        return now
    rankings = [now.priority, *_promoted(own, geoms, now.priority)]
    for contacts, free in _scopes(own, geoms):
        goal = values if contacts is own else wanted(contacts)
        replaced = set(contacts.keys(contacts.mixed)) if now.overrides else set()
        kept = {key: value for key, value in now.overrides.items() if key not in replaced}
        for priority in () if kept else rankings:
            friction = _largest_frictions(contacts, goal, priority, now.friction, free)
            if not _misses(contacts, goal, friction, priority).any():
                return _Edit(friction, priority, now.pairs, {}, None)
    check_possible(model)
    friction, witness = _largest_frictions(own, values, now.priority, now.friction, geoms), geoms[0]
    # A value that no model has, so that a reset is seen to undo it. The overrides make up for it.
    friction[witness] = np.nextafter(np.float32(friction[witness]), np.float32(np.inf))
    replaced, missed = set(own.keys(own.mixed)), _misses(own, values, friction, now.priority)
    overrides = {key: value for key, value in now.overrides.items() if key not in replaced}
    overrides.update(zip(own.keys(missed), values[missed].tolist(), strict=True))
    return _Edit(friction, now.priority, now.pairs, overrides, witness)


def _scopes(own: Contacts, geoms: Sequence[int]) -> Iterator[tuple[Contacts, Sequence[int]]]:
    """The geoms whose values may change, with all of their contacts."""
    yield own, geoms
    if colliding(own.model).sum() <= _MOST_SOLVED:
        yield Contacts(own.model), range(own.model.ngeom)


def _largest_frictions(
    contacts: Contacts, goal: Floats, priority: Any, now: Floats, free: Sequence[int]
) -> Floats:
    """No geom may exceed a contact in which it has a say. If any values work, these do."""
    limits, lead = np.full(len(now), np.inf), contacts.lead(priority)
    rows = contacts.mixed & contacts.has_friction
    for ends, has_say in (
        (contacts.first, rows & (lead >= 0)),
        (contacts.second, rows & (lead <= 0)),
    ):
        np.minimum.at(limits, ends[has_say], goal[has_say])
    return np.where(np.isin(np.arange(len(now)), free) & np.isfinite(limits), limits, now)


def _misses(contacts: Contacts, goal: Floats, friction: Floats, priority: Any) -> Mask:
    missed: Mask = contacts.mix(friction, priority) != goal
    return missed & contacts.mixed & contacts.has_friction


def _promoted(own: Contacts, geoms: Sequence[int], priority: Any) -> Iterator[Any]:
    """The geoms ranked above all others, unless that would change more than sliding friction."""
    model, raised = own.model, priority.copy()
    raised[list(geoms)] = (
        priority.max() + 1 + np.unique(priority[list(geoms)], return_inverse=True)[1]
    )
    dimensions = own.dimensions(priority)

    def differs(values: Any) -> Any:
        return (values[own.first] != values[own.second]).reshape(len(own.first), -1).any(axis=1)

    friction = surfaces(model, "friction")
    altered = (
        (own.dimensions(raised) != dimensions)
        | differs(np.hstack([surfaces(model, "solref"), surfaces(model, "solimp")]))
        | (differs(friction[:, 1]) & (dimensions >= 4))
        | (differs(friction[:, 2]) & (dimensions >= 6))
    )
    if hasattr(model, "flex_adhesion"):  # newer releases only
        sticky = surfaces(model, "adhesion") != 0
        altered |= sticky[own.first] | sticky[own.second]
    if not (altered & own.mixed & (own.lead(raised) != own.lead(priority))).any():
        yield raised
