"""Putting a model back as it was compiled, which `mj_resetData` does not do.

The Python bindings have no `mj_copyModel`, and a new model would orphan views and renderers.
"""

from typing import Any

import numpy as np


class Snapshot:
    """Every writable field of a model, or of a structure in it, to be restored in place."""

    def __init__(self, structure: Any) -> None:
        self._arrays: dict[str, tuple[Any, Any]] = {}
        self._scalars: dict[str, tuple[Any, str, Any]] = {}
        self._record(structure, "")

    def restore(self) -> None:
        for live, saved in self._arrays.values():
            live[...] = saved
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
