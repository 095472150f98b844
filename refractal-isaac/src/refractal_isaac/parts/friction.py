"""The sliding friction of each lane's contacts, on Newton's MuJoCo Warp solver.

A contact takes the larger friction of its two shapes, so no value for the floor alone would make
it slippery. A table has a friction for each pair of shapes instead, which replaces that of their
contacts once these have been found and before they are solved.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import warp

from refractal import Floats, RefractalError, Undo, did_you_mean
from refractal_isaac.parts.named import Parts, numbers

_Friction: Any = warp.types.vector(5, float)
_UNCHANGED = -1.0
# Not far below this, single precision gives NaN. So such a contact has no friction at all.
_LEAST = 0.002
_OTHER_SOLVER = "has contacts whose friction can be set only on Newton's MuJoCo Warp solver"


@warp.kernel  # type: ignore[untyped-decorator]
def _replace(  # type: ignore[no-untyped-def]
    count: warp.array[int],
    worlds: warp.array[int],
    geoms: warp.array[warp.vec2i],
    pair_of: warp.array2d[int],
    table: warp.array2d[float],
    friction: warp.array[_Friction],
    dimensions: warp.array[int],
):
    contact = warp.tid()
    if contact < count[0] and geoms[contact][0] >= 0 and geoms[contact][1] >= 0:
        pair = pair_of[geoms[contact][0], geoms[contact][1]]
        if pair >= 0 and table[worlds[contact], pair] >= 0.0:
            sliding, old = warp.max(table[worlds[contact], pair], _LEAST), friction[contact]
            friction[contact] = _Friction(sliding, sliding, old[2], old[3], old[4])
            if table[worlds[contact], pair] < _LEAST:
                dimensions[contact] = 1


class Frictions:
    """A name is a body's, or that of scenery: shapes that belong to no body."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._solver = parts, parts.mujoco
        self._geoms: dict[str, list[int]] = {}
        self.scenery: list[str] = []
        # A graph that CUDA has recorded would go on without the table.
        if not self._solver or parts.scene.sim.physics_manager._graph is not None:
            self._solver = None
            return
        self._shapes = self._solver.mjc_geom_to_newton_shape.numpy()
        self._find_pairs()
        self._find_names()
        self._install()

    def why_none(self, name: str) -> str | None:
        if not self._solver:
            return _OTHER_SOLVER
        if name not in self._geoms:
            hint = did_you_mean(name, self._geoms)
            raise RefractalError(f"the scene has no body or scenery {name}{hint}")
        if not self._touching(self._geoms[name]).any():
            return "has no shape of its own whose contacts have friction"
        return None

    def read(self, lane: int, name: str) -> list[float]:
        """For each shape in turn, the different frictions of its contacts, from the lowest."""
        geoms, sliding = self._of(name), self._sliding(lane)
        return [float(sliding[pairs].min()) for pairs in self._classes(geoms, sliding)]

    def replace(self, lane: int, name: str, values: Floats) -> Undo:
        geoms, sliding = self._of(name), self._sliding(lane)
        classes = list(self._classes(geoms, sliding))
        if len(values) != len(classes):  # as after a write that made two frictions equal
            classes = [pairs for geom in geoms if (pairs := self._touching([geom])).any()]
        if len(values) != len(classes):
            raise RefractalError(f"{name} takes {len(classes)} frictions, not {len(values)}")
        for pairs, value in zip(classes, values, strict=True):
            sliding[pairs] = value
        return self._write(lane, self._touching(geoms), sliding)

    def scale(self, lane: int, names: Sequence[str], factor: float) -> Undo:
        pairs = self._touching([geom for name in names for geom in self._of(name)])
        return self._write(lane, pairs, self._sliding(lane) * factor)

    def _of(self, name: str) -> list[int]:
        if reason := self.why_none(name):
            raise RefractalError(f"{name} {reason}")
        return self._geoms[name]

    def _touching(self, geoms: Sequence[int]) -> Any:
        return np.isin(self._pairs, geoms).any(axis=1)

    def _classes(self, geoms: Sequence[int], sliding: Floats) -> Iterator[Any]:
        for geom in geoms:
            pairs = self._touching([geom])
            while pairs.any():
                yield (alike := pairs & (sliding <= sliding[pairs].min() * (1 + 1e-6)))
                pairs = pairs & ~alike

    def _sliding(self, lane: int) -> Floats:
        """From Newton's model, since a task's reset may have changed it since the last step."""
        own = self._solver.model.shape_material_mu.numpy()[self._shapes[lane]]
        sliding, listed = self._ruled(own), self._listed >= 0
        if listed.any():
            stated = self._solver.mjw_model.pair_friction.numpy()
            sliding[listed] = stated[lane % len(stated), self._listed[listed], 0]
        written = numbers(self._table[lane])
        return np.where(written == _UNCHANGED, sliding, written)

    def _ruled(self, values: Any) -> Any:
        """For each pair, the value of the shape with the higher priority, or else the larger."""
        ranks, both = self._solver.mj_model.geom_priority[self._pairs], values[self._pairs]
        return np.where(ranks == ranks.max(axis=1, keepdims=True), both, 0).max(axis=1)

    def _write(self, lane: int, pairs: Any, sliding: Floats) -> Undo:
        if not (np.isfinite(values := sliding[pairs]) & (values >= 0)).all():
            raise RefractalError(f"a friction must be finite and 0 or more, not {values.min():g}")
        where = lane, np.flatnonzero(pairs).tolist()
        before = self._table[where].clone()
        self._table[where] = self._parts.tensor(values)
        return self._parts.undone_at_reset(lane, lambda: self._table.__setitem__(where, before))

    def _find_pairs(self) -> None:
        """Those that can touch and have friction. `_listed` has MuJoCo's own pair, if any."""
        solver, model = self._solver, self._solver.mjw_model
        if model.opt.run_collision_detection:
            pairs = model.nxn_geom_pair_filtered.numpy()
            listed = model.nxn_pairid_filtered.numpy().reshape(-1, 2)[:, 0]
        else:
            geom_of = np.full(solver.model.shape_count, -1)
            geom_of[self._shapes[0]] = range(self._shapes.shape[1])
            pairs = geom_of[solver.model.shape_contact_pairs.numpy()].reshape(-1, 2)
            listed = np.where((pairs >= 0).all(axis=1), -1, -2)
        self._pairs = pairs.reshape(-1, 2)
        dimensions = self._ruled(solver.mj_model.geom_condim)
        dimensions[listed >= 0] = solver.mj_model.pair_dim[listed[listed >= 0]]
        kept = (listed >= -1) & (dimensions > 1)
        self._pairs, self._listed = self._pairs[kept], listed[kept]

    def _find_names(self) -> None:
        model, shapes = self._solver.model, self._shapes[0]
        owners = np.where(shapes >= 0, model.shape_body.numpy()[shapes], -2)
        for name, body in self._parts.bodies.items():
            self._geoms[name] = np.flatnonzero(owners == self._parts.in_newton(body)[0]).tolist()
        found = defaultdict(list)
        for geom in np.flatnonzero(owners == -1).tolist():
            found[self._scenery_path(model.shape_label[shapes[geom]])].append(geom)
        uses = Counter([*self._geoms, *(path.rpartition("/")[2] for path in found)])
        for path, geoms in found.items():
            name = path.rpartition("/")[2]
            self.scenery.append(name if uses[name] == 1 else path)
            self._geoms[self.scenery[-1]] = geoms

    def _scenery_path(self, label: str) -> str:
        """Under its name in the scene's config, or else under its prim's path."""
        scene = self._parts.scene
        for key, cfg in vars(scene.cfg).items():
            pattern = getattr(cfg, "prim_path", None)
            if pattern and not key.startswith("_") and re.fullmatch(f"{pattern}(/.*)?", label):
                return f"scenery/{key}"
        return label.removeprefix(scene.env_prim_paths[0]).removeprefix("/Model").lstrip("/")

    def _install(self) -> None:
        solver, device = self._solver, self._parts.device
        pair_of = np.full((solver.mj_model.ngeom,) * 2, -1, np.int32)
        for first, second in (self._pairs.T, self._pairs.T[::-1]):
            pair_of[first, second] = range(len(self._pairs))
        table = warp.full((len(self._shapes), len(self._pairs)), _UNCHANGED, device=device)
        self._table, pairs = warp.to_torch(table), warp.array(pair_of, device=device)

        def replace(model: Any, data: Any) -> None:
            found = data.contact
            inputs = [
                data.nacon,
                found.worldid,
                found.geom,
                pairs,
                table,
                found.friction,
                found.dim,
            ]
            warp.launch(_replace, data.naconmax, inputs, device=device)

        def convert_and_replace(*arguments: Any) -> None:
            convert(*arguments)
            replace(solver.mjw_model, solver.mjw_data)

        # The first runs where MuJoCo finds the contacts, and the second where Newton does.
        solver.mjw_model.callback.contactfilter = replace
        convert = solver._convert_contacts_to_mjwarp
        solver._convert_contacts_to_mjwarp = convert_and_replace
