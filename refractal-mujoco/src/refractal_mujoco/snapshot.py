"""Putting a model back as it was compiled, which `mj_resetData` does not do.

The Python bindings have no `mj_copyModel`, and a new model would orphan views and renderers.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

# Hundreds of pointers follow `stat` in the struct, so this much more of it can be read.
_MARGIN = 256


class Snapshot:
    """Every writable field of a model, to be restored in place."""

    def __init__(self, model: Any) -> None:
        self._arrays: dict[str, tuple[Any, Any]] = {}
        self._scalars: dict[str, tuple[Any, str, Any]] = {}
        self._record(model, "")
        self._copies = [pair for path, pair in self._arrays.items() if "." not in path]
        # These arrays lie in one buffer, and one copy is far quicker than 300.
        if (whole := _span([live for live, _ in self._copies])).nbytes <= model.nbuffer:
            self._copies = [(whole, whole.copy())]
        # `opt`, `vis` and `stat` lie in the struct itself, and seldom change.
        self._head = model._address, model.stat.center.ctypes.data - model._address + _MARGIN
        self._head_bytes = ctypes.string_at(*self._head)

    def restore(self) -> None:
        intact = ctypes.string_at(*self._head) == self._head_bytes
        for live, saved in self._copies if intact else self._arrays.values():
            live[...] = saved
        for owner, name, saved in () if intact else self._scalars.values():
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
