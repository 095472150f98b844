"""Putting a model back as it was compiled, which `mj_resetData` does not do.

The Python bindings have no `mj_copyModel`, and a new model would orphan views and renderers.
"""

from collections import defaultdict
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided


class Snapshot:
    """Every writable field of a model, or of a structure in it, to be restored in place."""

    def __init__(self, structure: Any) -> None:
        self._arrays: dict[str, tuple[Any, Any]] = {}
        self._scalars: dict[str, tuple[Any, str, Any]] = {}
        self._record(structure, "")
        self._copies = list(self._arrays.values())
        # Scalars seldom change, and reading them all in one call is quicker than writing each.
        names = defaultdict(list)
        for path, (_, name, _) in self._scalars.items():
            names[path.removesuffix(name)].append(name)
        self._readers = [
            partial(attrgetter(*own), self._scalars[prefix + own[0]][0])
            for prefix, own in names.items()
        ]
        self._readings = [read() for read in self._readers]
        if hasattr(structure, "nbuffer"):
            # A model's own arrays lie in one buffer, and one copy is far quicker than 300.
            whole = _span([live for path, (live, _) in self._arrays.items() if "." not in path])
            if whole.nbytes <= structure.nbuffer:
                self._copies = [pair for path, pair in self._arrays.items() if "." in path]
                self._copies.append((whole, whole.copy()))

    def restore(self) -> None:
        for live, saved in self._copies:
            live[...] = saved
        if [read() for read in self._readers] != self._readings:
            for owner, name, saved in self._scalars.values():
                setattr(owner, name, saved)

    def edited(self) -> list[str]:
        """The fields that differ from the snapshot."""
        return [
            *(
                path
                for path, (live, old) in self._arrays.items()
                if live.tobytes() != old.tobytes()
            ),
            *(path for path, (at, name, old) in self._scalars.items() if getattr(at, name) != old),
        ]

    def _record(self, owner: Any, prefix: str) -> None:
        # Fields are discovered, not listed, because each MuJoCo release adds some.
        for name, field in vars(type(owner)).items():
            if name.startswith("_") or not isinstance(field, property):
                continue
            value = getattr(owner, name)
            if isinstance(value, np.ndarray):
                if value.size and value.flags.writeable:
                    self._arrays[prefix + name] = value, value.copy()
            elif not isinstance(value, int | float | bytes):
                self._record(value, f"{prefix}{name}.")
            elif field.fset is not None:
                self._scalars[prefix + name] = owner, name, value


def _span(arrays: list[Any]) -> Any:
    """The bytes from the first of these arrays to the end of the last."""
    first = min(arrays, key=lambda array: array.ctypes.data)
    end = max(array.ctypes.data + array.nbytes for array in arrays)
    return as_strided(first.reshape(-1).view(np.uint8), (end - first.ctypes.data,), (1,))
