"""Observation and action effects in one episode, and the proof that each changed what arrived.

A later effect can hide an earlier one, as blanking hides noise. So each effect is judged against
a second chain that has all the others and lacks it.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from refractal.api.effect import EffectContext, SignalEffect
from refractal.api.observation import Observation, Path, digest_observation, value_at, with_value
from refractal.errors import RefractalError
from refractal.loop.receipts import Receipt


@attrs.define(kw_only=True, eq=False)
class Window:
    """`make` gives a new effect for one value; equal calls give equal random streams."""

    receipts: Sequence[Receipt]
    paths: Callable[[Observation], list[Path]]
    make: Callable[[Path], tuple[SignalEffect, EffectContext]]
    every_frame: bool
    is_open: bool = False
    applied: int = 0
    changed: int = 0
    without: Any = attrs.Factory(hashlib.sha256)
    sent: Any = attrs.Factory(hashlib.sha256)

    @property
    def start(self) -> Receipt:
        return self.receipts[0]

    def settle(self, noun: str) -> None:
        """Complete the receipt, and refuse a window that was applied and changed nothing."""
        start = self.start
        if start.status != "fired":
            return
        start.steps_applied, start.steps_changed = self.applied, self.changed
        if not self.applied:
            for receipt in self.receipts:
                receipt.status, receipt.fired_step = "not_reached", None
                receipt.reason = f"no {noun} that it could change passed while it was open"
            return
        start.digest_before, start.digest_after = self.without.hexdigest(), self.sent.hexdigest()
        if not self.changed:
            raise start.refuse(f"it changed no byte of any {noun} that arrived")


class _Chain:
    def __init__(self, windows: Sequence[Window]) -> None:
        self._windows = windows
        self._made: dict[tuple[Window, Path], tuple[SignalEffect, EffectContext]] = {}

    def run(self, signal: Observation) -> tuple[Observation, list[Window]]:
        """The signal after every open window, and the windows that applied."""
        applied = []
        for window in self._windows:
            if window.is_open or window.every_frame:
                # With nothing to act on, as for a camera that is never sent, it applies in vain.
                paths = window.paths(signal)
                with window.start.answering():
                    results = {path: self._transform(window, path, signal) for path in paths}
                changes = {path: new for path, new in results.items() if new is not None}
                for path, new in changes.items():
                    signal = with_value(signal, path, new)
                if window.is_open and (changes or not paths):
                    applied.append(window)
        return signal, applied

    def _transform(self, window: Window, path: Path, signal: Observation) -> Any:
        if (window, path) not in self._made:
            self._made[window, path] = window.make(path)
        effect, context = self._made[window, path]
        if window.every_frame:
            effect.see(value_at(signal, path), window.is_open)
        if not window.is_open:
            return None
        old = value_at(signal, path)
        new = effect.transform(old, context)
        if new is not None and _form(new) != _form(old):
            # Every byte would differ, whether or not the content did.
            raise RefractalError(f"it turned {'.'.join(path)} from {_form(old)} into {_form(new)}")
        return new if new is None or isinstance(new, str) else np.array(new)


def _form(value: Any) -> str:
    return "text" if isinstance(value, str) else f"{np.asarray(value).dtype} {np.shape(value)}"


class Signal:
    """One episode's observations, or its actions, on their way through its windows."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self._chain = _Chain(windows)
        self._without = {w: _Chain([other for other in windows if other is not w]) for w in windows}
        self.every_frame = any(window.every_frame for window in windows)

    def see(self, signal: Observation) -> None:
        """A frame that the policy is not sent."""
        for chain in (self._chain, *self._without.values()):
            chain.run(signal)

    def send(self, signal: Observation) -> Observation:
        sent, applied = self._chain.run(signal)
        others = {window: chain.run(signal)[0] for window, chain in self._without.items()}
        # A closed window still counts, since a delay can bring its change to the policy later.
        lingering = [w for w in others if self.every_frame and w.start.status == "fired"]
        if judged := [w for w in others if w in applied or w in lingering]:
            after = digest_observation(sent)
            for window in judged:
                before = digest_observation(others[window])
                window.changed += before != after
                if window in applied or before != after:
                    window.applied += 1
                    window.without.update(before.encode())
                    window.sent.update(after.encode())
        return sent
