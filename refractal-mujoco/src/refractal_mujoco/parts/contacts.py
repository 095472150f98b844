"""The contacts that a model can make, and the sliding friction that each would use."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from refractal import Floats, Indices, Mask
from refractal_mujoco.parts.overrides import overrides_of

_MIXES: dict[str, Callable[[Any, Any], Any]] = {
    "mjFRICMIX_MAX": np.maximum,
    "mjFRICMIX_MIN": np.minimum,
    "mjFRICMIX_GEOMETRIC": lambda first, second: np.sqrt(first * second),
}


def surfaces(model: Any, field: str) -> Any:
    """A copy of a field for all that can collide: the geoms, and then the flexes."""
    return np.concatenate([getattr(model, f"geom_{field}"), getattr(model, f"flex_{field}")])


def colliding(model: Any) -> Mask:
    """The geoms that are not only drawn."""
    found: Mask = (model.geom_contype | model.geom_conaffinity) != 0
    found[model.pair_geom1] = found[model.pair_geom2] = True
    return found


class Contacts:
    """A row for each surface that one of `geoms` can meet, and for each tangent of a <pair>.

    `first` and `second` index the surfaces, the lower first. `pair` is -1 where MuJoCo takes the
    contact's parameters from the two surfaces. Without `geoms`, the table has every contact.
    """

    def __init__(self, model: Any, geoms: Sequence[int] | None = None) -> None:
        self.model = model
        first, second = _meetings(model, geoms)
        pairs = np.repeat(np.arange(model.npair), 2)
        ends = np.sort([model.pair_geom1[pairs], model.pair_geom2[pairs]], axis=0)
        self.first: Indices = np.concatenate([first, ends[0]])
        self.second: Indices = np.concatenate([second, ends[1]])
        self.pair: Indices = np.concatenate([np.full(len(first), -1), pairs])
        self.mixed: Mask = self.pair < 0
        self.has_friction: Mask = self.dimensions(surfaces(model, "priority")) > 1

    def of(self, geoms: Sequence[int] | Indices) -> Mask:
        return np.isin(self.first, geoms) | np.isin(self.second, geoms)

    @cached_property
    def sliding(self) -> Floats:
        """What each contact uses, as the model was when this was first asked for."""
        model = self.model
        values = self.mix(surfaces(model, "friction")[:, 0], surfaces(model, "priority"))
        values[~self.mixed] = model.pair_friction[:, :2].ravel()
        if overrides := overrides_of(model):
            for row, key in enumerate(self.keys(self.mixed)):
                values[row] = overrides.get(key, values[row])
        return values

    def keys(self, rows: Mask) -> list[tuple[int, int]]:
        return list(zip(self.first[rows].tolist(), self.second[rows].tolist(), strict=True))

    def mix(self, friction: Floats, priority: Any) -> Floats:
        """What MuJoCo makes of these frictions and priorities of the surfaces."""
        rule = getattr(self.model.opt, "fricmix", None)
        mix = np.maximum if rule is None else _MIXES[mujoco.mjtFricMix(rule).name]
        return np.asarray(self.ruled(friction, priority, mix))

    def dimensions(self, priority: Any) -> Any:
        found = self.ruled(surfaces(self.model, "condim"), priority, np.maximum)
        found[~self.mixed] = np.repeat(self.model.pair_dim, 2)
        return found

    def lead(self, priority: Any) -> Any:
        """1 where the first surface dictates the contact, -1 where the second does, or else 0."""
        return np.sign(priority[self.first] - priority[self.second])

    def ruled(self, values: Any, priority: Any, mix: Callable[[Any, Any], Any]) -> Any:
        first, second, lead = values[self.first], values[self.second], self.lead(priority)
        return np.where(lead > 0, first, np.where(lead < 0, second, mix(first, second)))


def _meetings(model: Any, geoms: Sequence[int] | None) -> tuple[Indices, Indices]:
    """The surfaces that pass MuJoCo's collision filters together, and are in no <pair>."""
    contype, conaffinity = surfaces(model, "contype"), surfaces(model, "conaffinity")
    bodies, weld = model.geom_bodyid.astype(np.intp), model.body_weldid[model.geom_bodyid]
    moves = model.body_dofnum[weld] > 0
    if geoms is None:
        geoms = np.flatnonzero(colliding(model) & (moves | bool(model.nflex))).tolist()
    rows = np.array(geoms, np.intp)[:, None]
    meets = (contype[rows] & conaffinity | conaffinity[rows] & contype) != 0
    among_geoms = meets[:, : model.ngeom]
    among_geoms &= (weld[rows] != weld) & (moves[rows] | moves)
    if not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT):
        parent = model.body_weldid[model.body_parentid[weld]]
        related = (parent[rows] == weld) | (weld[rows] == parent)
        among_geoms &= ~related | (weld[rows] == 0) | (weld == 0)
    place = np.full(len(contype), -1)
    place[rows[:, 0]] = np.arange(len(rows))
    # Two of `geoms` meet once, and those of a <pair> meet through it.
    meets &= (place < 0) | (np.arange(len(place)) > rows)
    for one, other in itertools.permutations((model.pair_geom1, model.pair_geom2)):
        meets[place[one][place[one] >= 0], other[place[one] >= 0]] = False
    row, other = np.nonzero(meets)
    ends, count = (rows[row, 0], other), len(contype)
    first, second = np.divmod(np.sort(np.minimum(*ends) * count + np.maximum(*ends)), count)
    if model.nexclude:
        signatures = (bodies[first] << 16) + bodies[np.minimum(second, model.ngeom - 1)]
        kept = (second >= model.ngeom) | ~np.isin(signatures, model.exclude_signature)
        first, second = first[kept], second[kept]
    return first, second
