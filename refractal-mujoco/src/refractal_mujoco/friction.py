"""Writing sliding friction so that contacts really use it.

Between geoms of equal priority MuJoCo takes the larger friction, so a lower value on one of them
does nothing. A geom of higher priority dictates the friction, but also every other parameter of
the contact. Priority is therefore raised only where those others would come out the same.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from refractal import RefractalError
from refractal_mujoco.names import label

Mask = NDArray[np.bool_]

_MIXES: dict[str, Callable[[Any, Any], Any]] = {
    "mjFRICMIX_MAX": np.maximum,
    "mjFRICMIX_MIN": np.minimum,
    "mjFRICMIX_GEOMETRIC": lambda first, second: np.sqrt(first * second),
}


def colliding_geoms(model: Any, body: int) -> list[int]:
    """The body's own geoms, without those that are only drawn."""
    first = int(model.body_geomadr[body])
    return [
        geom
        for geom in range(first, first + int(model.body_geomnum[body]))
        if model.geom_contype[geom] or model.geom_conaffinity[geom] or _in_pair(model, geom)
    ]


def write_friction(model: Any, frictions: Mapping[int, float | Sequence[float]]) -> None:
    """Set the sliding friction of bodies, given by index, or refuse and change nothing.

    A body takes one value, or one for each of its colliding geoms.
    """
    surfaces = _Surfaces(model)
    for body, values in frictions.items():
        surfaces.friction[colliding_geoms(model, body), 0] = values
    promoted = []
    for body in sorted(frictions):
        try:
            promoted += _geoms_to_promote(model, surfaces, body)
        except RefractalError as error:
            raise RefractalError(f"{label(model, 'body', body)}.friction: {error}") from None
    model.geom_friction[:, 0] = surfaces.friction[: model.ngeom, 0]
    _promote(model, promoted)


def ruling_geoms(model: Any, body: int) -> list[int]:
    """The body's colliding geoms, if none meets one of equal priority; or else nothing.

    Once `write_friction` has accepted one value for these, any other may be written directly.
    """
    surfaces, geoms = _Surfaces(model), colliding_geoms(model, body)
    rivals = (surfaces.partners(g) & (surfaces.priority == surfaces.priority[g]) for g in geoms)
    return [] if any(mask.any() for mask in rivals) else geoms


def why_unscalable(model: Any, body: int) -> str | None:
    """Why the friction that a body has now is not the one that its contacts use, if that is so.

    Outranking a masking geom would make the contacts jump to the body's value, and stay there.
    """
    surfaces = _Surfaces(model)
    try:
        _geoms_to_promote(model, surfaces, body, may_unmask=False)
    except RefractalError as error:
        return f"does not decide the friction of its contacts: {error}"
    return None


def can_touch(model: Any, first: int, second: int) -> bool:
    """Whether MuJoCo looks for contacts between two bodies."""
    surfaces = _Surfaces(model)
    others = colliding_geoms(model, second)
    return any(surfaces.partners(geom)[others].any() for geom in colliding_geoms(model, first))


def slides_below(model: Any, limit: float) -> str | None:
    """A geom that can make a contact with friction, but with a sliding friction below `limit`."""
    for pair in np.flatnonzero((model.pair_friction[:, 0] < limit) & (model.pair_dim > 1)):
        return label(model, "geom", model.pair_geom1[pair])
    if not (suspects := np.flatnonzero(model.geom_friction[:, 0] < limit).tolist()):
        return None
    surfaces, mix = _Surfaces(model), mujoco.mjtFricMix(model.opt.fricmix).name
    sliding, priority, condim = surfaces.friction[:, 0], surfaces.priority, surfaces.condim
    for geom in suspects:
        mixed = _MIXES[mix](sliding, sliding[geom])
        shared = (
            (priority == priority[geom]) & (mixed < limit) & (np.maximum(condim, condim[geom]) > 1)
        )
        dictated = (priority < priority[geom]) & (condim[geom] > 1)
        if (surfaces.partners(geom) & (shared | dictated)).any():
            return label(model, "geom", geom)
    return None


class _Surfaces:
    """The contact parameters of all that can collide: the geoms, and then the flexes."""

    def __init__(self, model: Any) -> None:
        def joined(field: str) -> Any:
            return np.concatenate([getattr(model, f"{kind}_{field}") for kind in ("geom", "flex")])

        self._model = model
        self.contype, self.conaffinity = joined("contype"), joined("conaffinity")
        self.priority, self.condim = joined("priority"), joined("condim")
        self.friction = joined("friction")
        self.softness = np.hstack([joined("solref"), joined("solimp")])
        # Older releases have no adhesion.
        self.adhesion = (
            joined("adhesion") if hasattr(model, "flex_adhesion") else np.zeros(len(self.condim))
        )

    def partners(self, geom: int) -> Mask:
        """The surfaces that pass MuJoCo's collision filters together with `geom`."""
        model = self._model
        body = int(model.geom_bodyid[geom])
        weld = model.body_weldid
        apart = weld != weld[body]
        if model.body_dofnum[weld[body]] == 0:
            apart &= model.body_dofnum[weld] > 0
        if weld[body] and not model.opt.disableflags & int(
            mujoco.mjtDisableBit.mjDSBL_FILTERPARENT
        ):
            parent = weld[model.body_parentid[weld]]
            apart &= (weld == 0) | ((parent != weld[body]) & (weld != parent[body]))
        for signature in model.exclude_signature.tolist():
            first, second = divmod(signature, 1 << 16)
            if body in (first, second):
                apart[first + second - body] = False
        bits = self.contype[geom] & self.conaffinity | self.conaffinity[geom] & self.contype
        found: Mask = bits != 0
        found[: model.ngeom] &= apart[model.geom_bodyid]
        return found

    def altered_by_promoting(self, geom: int) -> Mask:
        """The equals of `geom` whose contact would change in more than its sliding friction."""
        # Torsional friction acts from condim 4, and rolling friction at 6.
        spin = slice(1, {4: 2, 6: 3}.get(int(self.condim[geom]), 1))
        altered: Mask = (
            (self.condim > self.condim[geom])
            | (self.softness != self.softness[geom]).any(axis=1)
            | (self.friction[:, spin] != self.friction[geom, spin]).any(axis=1)
            | (self.adhesion + self.adhesion[geom] != 0)
        )
        return altered

    def masking(self, geom: int) -> Mask:
        """The equals of `geom` whose sliding friction MuJoCo would prefer or blend in."""
        sliding = self.friction[:, 0]
        takes_larger = getattr(self._model.opt, "fricmix", 0) == 0
        masking: Mask = sliding > sliding[geom] if takes_larger else sliding != sliding[geom]
        return masking


def _geoms_to_promote(
    model: Any, surfaces: _Surfaces, body: int, may_unmask: bool = True
) -> list[int]:
    if model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE):
        raise RefractalError('<flag override="enable"/> replaces all friction; remove it')
    promoted = []
    touches = decides = slides = False
    for geom in colliding_geoms(model, body):
        name, value = label(model, "geom", geom), surfaces.friction[geom, 0]
        if value < 0:
            raise RefractalError(f"a friction must be 0 or more, not {value}")
        if _in_pair(model, geom):
            raise RefractalError(
                f"geom {name} is in a <pair>, which has its own friction; "
                "remove the pair and set priority on the geom"
            )
        partners = surfaces.partners(geom)
        equals = partners & (surfaces.priority == surfaces.priority[geom])
        lower = partners & (surfaces.priority < surfaces.priority[geom])
        touches |= bool(partners.any())
        if not (equals.any() or lower.any()):
            continue
        decides = True
        slides |= bool(surfaces.condim[geom] > 1 or (surfaces.condim[equals] > 1).any())
        can_outrank = not (equals & surfaces.altered_by_promoting(geom)).any()
        if (masking := equals & surfaces.masking(geom)).any() and not (can_outrank and may_unmask):
            other = int(masking.argmax())
            rival = f"geom {label(model, 'geom', other)}" if other < model.ngeom else "a flex"
            also = ", and outranking it would change other contact parameters too"
            raise RefractalError(
                f"{value} would be masked by the friction of {rival}, "
                f"{surfaces.friction[other, 0]:g}{also if may_unmask else ''}; "
                f"set priority on geom {name} in the model"
            )
        if can_outrank and equals.any():
            promoted.append(geom)
    if not touches:
        raise RefractalError("none of the body's own geoms can collide with anything")
    if not decides:
        raise RefractalError(
            "all that the body can touch has a higher priority, and dictates the friction; "
            "set a higher priority on the body's geoms in the model"
        )
    if not slides:
        raise RefractalError('the body\'s contacts are frictionless; set condim="3" on its geoms')
    return promoted


def _promote(model: Any, geoms: list[int]) -> None:
    """Lift geoms above their equals, and keep them below whatever outranked them."""
    levels = model.geom_priority[geoms].tolist()
    for level in sorted(set(levels), reverse=True):
        tables = (model.geom_priority, model.flex_priority)
        if any((table == level + 1).any() for table in tables):
            for table in tables:
                table[table > level] += 1
        model.geom_priority[[g for g, own in zip(geoms, levels, strict=True) if own == level]] += 1


def _in_pair(model: Any, geom: int) -> bool:
    return bool(model.npair) and (geom in model.pair_geom1 or geom in model.pair_geom2)
