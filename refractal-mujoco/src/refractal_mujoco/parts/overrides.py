"""Frictions that no values on the geoms can give, written into the contacts of each step.

A geom has one friction for all that it meets, and a compiled model can gain no <pair>. So MuJoCo's
passive-force callback, which runs between finding the contacts and solving them, does what a pair
would. It is installed only while some model needs it, and works whoever steps that model.
"""

import ctypes
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import attrs
import mujoco
import numpy as np

from refractal import RefractalError

# By the indices of two surfaces, the lower first.
Overrides = Mapping[tuple[int, int], float]

_TAKEN = (
    "this friction needs MuJoCo's passive-force callback, which the scene uses or disables; put the"
    " contacts in a <pair> in the model"
)


@attrs.define
class _Entry:
    model: "weakref.ref[Any]"
    data: "weakref.ref[Any]"
    overrides: Overrides
    witness: tuple[int, float] | None
    fault: BaseException | None = None

    def holds(self) -> bool:
        if (model := self.model()) is None:
            return False
        return not self.witness or model.geom_friction[self.witness[0], 0] == self.witness[1]


# By the model's address, which is all that the callback is told.
_entries: dict[int, _Entry] = {}
_changing = threading.Lock()


def overrides_of(model: Any) -> Overrides:
    """Those in force. Raises if a step may have gone without them."""
    if not _entries or (entry := _entries.get(model._address)) is None or not entry.holds():
        return {}
    if entry.fault:
        raise RefractalError(f"a step's contacts did not get their friction: {entry.fault!r}")
    if mujoco.get_mjcb_passive() is not _callback:
        raise RefractalError(_TAKEN)
    return entry.overrides


def witness_of(model: Any) -> int | None:
    entry = _entries.get(model._address)
    return entry.witness[0] if entry and entry.witness else None


def check_possible(model: Any) -> None:
    bits = mujoco.mjtDisableBit
    # Older releases have one flag for both.
    names = ("SPRING", "DAMPER") if hasattr(bits, "mjDSBL_SPRING") else ("PASSIVE",)
    is_skipped = all(model.opt.disableflags & int(getattr(bits, f"mjDSBL_{n}")) for n in names)
    if is_skipped or mujoco.get_mjcb_passive() not in (None, _callback):
        raise RefractalError(_TAKEN)


def set_overrides(model: Any, data: Any, overrides: Overrides, witness: int | None = None) -> None:
    """They lapse once the friction of the geom `witness` changes, as it does at any reset."""
    if not (overrides or _entries):
        return
    with _changing:
        _entries.pop(model._address, None)
        if overrides:
            mark = None if witness is None else (witness, float(model.geom_friction[witness, 0]))
            _entries[model._address] = _Entry(
                weakref.ref(model), weakref.ref(data), overrides, mark
            )
        _settle()


def _settle() -> None:
    for address in [address for address, entry in _entries.items() if not entry.holds()]:
        del _entries[address]
    installed = mujoco.get_mjcb_passive()
    if _entries and installed is None:
        mujoco.set_mjcb_passive(_callback)
    elif not _entries and installed is _callback:
        mujoco.set_mjcb_passive(None)


def _on_passive(model_address: int, data_address: int) -> None:
    entry = _entries.get(model_address)
    if not (entry.holds() if entry else any(each.holds() for each in list(_entries.values()))):
        with _changing:
            _settle()
    elif entry and (data := entry.data()) is not None and data._address == data_address:
        try:
            _rewrite(entry.model(), data, entry.overrides)
        except BaseException as error:  # it cannot pass through MuJoCo
            entry.fault = error


# Not a Python callback, with which MuJoCo can compile no model.
_callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(_on_passive)


def _rewrite(model: Any, data: Any, overrides: Overrides) -> None:
    contact, changed = data.contact, False
    ends = contact.geom
    if model.nflex:
        ends = np.where(ends < 0, model.ngeom + contact.flex, ends)
    for row, (first, second) in enumerate(ends.tolist()):
        value = overrides.get((first, second) if first < second else (second, first))
        if value is not None:
            contact.friction[row, :2], changed = max(value, mujoco.mjMINMU), True
    if changed:
        had_islands = data.nisland
        mujoco.mj_makeConstraint(model, data)
        if had_islands:
            mujoco.mj_island(model, data)
        mujoco.mj_projectConstraint(model, data)
