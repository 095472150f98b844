"""Observation and action effects, and the proof that each changed what arrived.

A later effect can hide an earlier one, as blanking hides noise. So each effect is judged against
a second chain that has all the others and lacks it. Lanes whose episodes have the same effects go
through the chains together.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from refractal.api.effect import EffectContext, SignalEffect
from refractal.api.observation import Observation, Path, digest_observation
from refractal.errors import FAULTS, RefractalError
from refractal.loop.lanes import Lanes
from refractal.loop.lift import answer_of, lift_effect
from refractal.loop.trial import Receipt

# By lane: an observation, or an action with a field for each entry.
ByLane = dict[int, Observation]
# An array's type and shape, and nothing for text.
_Form = tuple[Any, ...]


@attrs.define(kw_only=True, eq=False)
class Window:
    """One effect on one target, in one episode. Windows of one `kind` have the same effect.

    `context` gives that of one value; equal calls give equal random streams.
    """

    receipts: Sequence[Receipt]
    kind: str
    make: Callable[[], SignalEffect]
    paths: Callable[[Observation], list[Path]]
    context: Callable[[Path], EffectContext]
    every_frame: bool
    is_open: bool = False
    applied: int = 0
    changed: int = 0
    without: Any = attrs.Factory(hashlib.sha256)
    sent: Any = attrs.Factory(hashlib.sha256)

    @property
    def start(self) -> Receipt:
        return self.receipts[0]

    def note(self, before: str, after: str, was_applied: bool) -> None:
        """Take in the digests of what was sent on a step, without this effect and with it."""
        self.changed += before != after
        if was_applied or before != after:
            self.applied += 1
            self.without.update(before.encode())
            self.sent.update(after.encode())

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
    """The effects at `places` among each lane's windows, with one effect for each value."""

    def __init__(
        self, windows: Mapping[int, Sequence[Window]], places: Sequence[int], lanes: Lanes
    ) -> None:
        self._windows, self._places, self._lanes = windows, places, lanes
        self._effects: dict[tuple[int, Path], Any] = {}
        self.contexts: dict[int, dict[tuple[int, Path], EffectContext]] = defaultdict(dict)

    def run(self, signals: ByLane) -> tuple[ByLane, set[Window]]:
        """The signals after every open window, and the windows that applied."""
        signals, applied = dict(signals), set[Window]()
        for place in self._places:
            # Only values of one type and shape can be the rows of an array.
            alike: dict[tuple[Path, _Form], dict[int, Window]] = defaultdict(dict)
            for lane, signal in signals.items():
                window = self._windows[lane][place]
                if not (self._lanes.live[lane] and (window.is_open or window.every_frame)):
                    continue
                paths = window.paths(signal)
                for path in paths:
                    alike[path, _form(_value_at(signal, path))][lane] = window
                # With nothing to act on, as for a camera that is never sent, it applies in vain.
                if window.is_open and not paths:
                    applied.add(window)
            for (path, form), due in alike.items():
                for lane, new in self._transform(place, path, form, due, signals).items():
                    signals[lane] = _with_value(signals[lane], path, new)
                    applied.add(due[lane])
        return signals, applied

    def _transform(
        self, place: int, path: Path, form: _Form, due: Mapping[int, Window], signals: ByLane
    ) -> dict[int, Any]:
        """The new value in each lane that has one."""
        key, window = (place, path), next(iter(due.values()))
        opened = [lane for lane in due if due[lane].is_open]
        try:
            if key not in self._effects:
                self._effects[key] = lift_effect(window.make)
            effect = self._effects[key]
            if fresh := [lane for lane in due if key not in self.contexts[lane]]:
                effect.reset_batch(np.array(fresh))
                for lane in fresh:
                    self.contexts[lane][key] = due[lane].context(path)
            if window.every_frame:
                are_open = np.array([each.is_open for each in due.values()])
                seen = effect.see_batch(_values(signals, [*due], path), np.array([*due]), are_open)
                self._sound(due, dict(zip(due, seen or (), strict=False)))
            if not opened:
                return {}
            old, contexts = _values(signals, opened, path), [self.contexts[n][key] for n in opened]
            answers = effect.transform_batch(old, np.array(opened), contexts)
            each = zip(opened, answers, strict=True)
            checked = {lane: answer_of(_checked, new, form, path) for lane, new in each}
        except FAULTS as error:
            checked = dict.fromkeys(due, error)
        return self._sound(due, checked)

    def _sound(self, due: Mapping[int, Window], answers: Mapping[int, Any]) -> dict[int, Any]:
        for lane, answer in answers.items():
            if isinstance(answer, BaseException) and self._lanes.live[lane]:
                self._lanes.fail(lane, "perturbation", due[lane].start.blame(answer))
        live = self._lanes.live
        return {lane: each for lane, each in answers.items() if each is not None and live[lane]}


def _value_at(observation: Observation, path: Path) -> Any:
    return observation[path[0]] if len(path) == 1 else observation[path[0]][path[1]]


def _values(signals: ByLane, lanes: Sequence[int], path: Path) -> Any:
    """A copy, which the effect may edit or keep."""
    values = [_value_at(signals[lane], path) for lane in lanes]
    return values if isinstance(values[0], str) else np.array(values)


def _with_value(observation: Observation, path: Path, value: Any) -> Observation:
    key, *rest = path
    new = _with_value(observation[key], tuple(rest), value) if rest else value
    return {**observation, key: new}


def _form(value: Any) -> _Form:
    return () if isinstance(value, str) else ((array := np.asarray(value)).dtype, array.shape)


def _checked(new: Any, form: _Form, path: Path) -> Any:
    if new is None or isinstance(new, BaseException):
        return new
    if _form(new) != form:
        # Every byte would differ, whether or not the content did.
        before, after = (" ".join(map(str, each)) or "text" for each in (form, _form(new)))
        raise RefractalError(f"it turned {'.'.join(path)} from {before} into {after}")
    return new if isinstance(new, str) else np.array(new)


class _Group:
    """The lanes whose episodes have the same effects, in the same order."""

    def __init__(self, count: int, lanes: Lanes) -> None:
        self.windows: dict[int, Sequence[Window]] = {}
        self._live, places = lanes.live, range(count)
        self._whole = _Chain(self.windows, places, lanes)
        self._without = [_Chain(self.windows, [p for p in places if p != q], lanes) for q in places]

    def forget(self, lane: int) -> None:
        del self.windows[lane]
        for chain in (self._whole, *self._without):
            chain.contexts.pop(lane, None)

    def run(self, signals: ByLane, is_sent: bool) -> ByLane:
        sent, applied = self._whole.run(signals)
        others = [chain.run(signals)[0] for chain in self._without]
        for lane in signals:
            if not (is_sent and self._live[lane]):
                continue
            windows, after = self.windows[lane], None
            # A closed window still counts, since a delay can bring its change to the policy later.
            lingers = any(window.every_frame for window in windows)
            for window, without in zip(windows, others, strict=True):
                if window in applied or (lingers and window.start.status == "fired"):
                    after = after or digest_observation(sent[lane])
                    window.note(digest_observation(without[lane]), after, window in applied)
        return sent


class Signals:
    """The observations of a batch, or its actions, on their way through each lane's windows.

    `lanes` has those that have any, and `watched` those with an effect that needs every frame.
    """

    def __init__(self, lanes: Lanes) -> None:
        self._lanes, self.watched = lanes, np.zeros(lanes.width, bool)
        self.lanes: dict[int, tuple[str, ...]] = {}
        self._groups: dict[tuple[str, ...], _Group] = {}

    def begin(self, lane: int, windows: Sequence[Window]) -> None:
        if windows:
            key = self.lanes[lane] = tuple(window.kind for window in windows)
            if key not in self._groups:
                self._groups[key] = _Group(len(key), self._lanes)
            self._groups[key].windows[lane] = windows
            self.watched[lane] = any(window.every_frame for window in windows)

    def end(self, lane: int) -> None:
        if key := self.lanes.pop(lane, None):
            self._groups[key].forget(lane)
            self.watched[lane] = False
            if not self._groups[key].windows:
                del self._groups[key]

    def pass_on(self, signals: ByLane, is_sent: bool = True) -> ByLane:
        """A frame that is not sent is only shown to the effects. A lane may fail here."""
        grouped: dict[tuple[str, ...], ByLane] = defaultdict(dict)
        for lane, signal in signals.items():
            grouped[self.lanes[lane]][lane] = signal
        passed: ByLane = {}
        for key, own in grouped.items():
            try:
                passed |= self._groups[key].run(own, is_sent)
            except FAULTS as error:
                self._lanes.fail_all("perturbation", error, np.array([*own]))
        return passed
