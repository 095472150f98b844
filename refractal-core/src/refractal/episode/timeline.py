"""One episode's perturbations: what starts and ends on which step, and the receipts of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from refractal.catalog.hashing import canonical
from refractal.catalog.schema import Perturbation
from refractal.episode.adapter import ActionSpec
from refractal.episode.effect import ActionEffect, Effect, EffectContext, SignalEffect, WorldEffect
from refractal.episode.fields import Path, paths_of
from refractal.episode.receipts import Receipt, Refused, receipts_of
from refractal.episode.trial import Trial
from refractal.episode.windows import Signal, Window
from refractal.errors import RefractalError, describe


class Timeline:
    """On one step, ends come before starts. Starts go in the order written, and ends in reverse."""

    def __init__(
        self, trial: Trial, effects: Mapping[str, type[Effect]], world: Any, spec: ActionSpec
    ) -> None:
        self._trial, self._world, self._spec = trial, world, spec
        self._shared: dict[Any, Any] = {}
        self._receipts: list[Receipt] = []
        self._events: dict[int, list[tuple[Receipt, Callable[[], None]]]] = defaultdict(list)
        self._windows: dict[str, list[Window]] = {"observation": [], "action": []}
        repeats: Counter[tuple[str, str | None]] = Counter()
        for perturbation in trial.perturbations:
            # Not by position, so that adding another effect leaves this one's draws alone.
            key = (perturbation.type, perturbation.target)
            repeats[key] += 1
            self._schedule(perturbation, effects[perturbation.type], [*key, repeats[key]])
        self.observations, self.actions = (
            Signal(windows) if windows else None for windows in self._windows.values()
        )

    @property
    def steps(self) -> Sequence[int]:
        return list(self._events)

    def _context(self, key: list[Any]) -> EffectContext:
        rng = self._trial.stream(f"effect {canonical(key)}")
        return EffectContext(world=self._world, rng=rng, shared=self._shared)

    def _schedule(self, perturbation: Perturbation, cls: type[Effect], key: list[Any]) -> None:
        make: Callable[[], Any] = partial(cls, perturbation.target, **perturbation.args)
        effect, receipts = make(), receipts_of(perturbation)
        self._receipts += receipts
        fire: Callable[[Receipt], None]
        if isinstance(effect, WorldEffect):
            fire = partial(_write, effect, self._context(key))
        else:
            window = Window(
                receipt=receipts[0],
                paths=self._paths(effect),
                make=lambda path: (make(), self._context([*key, *path])),
                every_frame=effect.every_frame,
            )
            self._windows["action" if isinstance(effect, ActionEffect) else "observation"].append(
                window
            )
            fire = partial(_switch, window)
        for receipt in receipts:
            events = self._events[receipt.at_step]
            events.insert(
                len(events) if receipt.event == "start" else 0, (receipt, partial(fire, receipt))
            )

    def _paths(self, effect: SignalEffect) -> Callable[[Any], list[Path]]:
        if not isinstance(effect, ActionEffect):
            return partial(paths_of, str(effect.target))
        if effect.target is not None and effect.target not in self._spec.names:
            raise RefractalError(f"the action has no part named {effect.target}")
        indexes = (
            [self._spec.names.index(effect.target)] if effect.target else range(self._spec.size)
        )
        return lambda _: [(str(index),) for index in indexes]

    def fire(self, step: int) -> None:
        for receipt, action in self._events[step]:
            try:
                action()
            except Refused:
                raise
            except Exception as error:
                raise RefractalError(f"{receipt.label}: {describe(error)}") from error
            receipt.status, receipt.fired_step = "fired", step

    def close(self, steps: int) -> tuple[list[dict[str, Any]], Refused | None]:
        """The receipts as rows, and the refusal of a window that changed nothing."""
        refusal = None
        for noun, windows in self._windows.items():
            for window in windows:
                try:
                    if window.receipt.status != "refused":
                        window.settle(noun)
                except Refused as error:
                    refusal = refusal or error
        return [receipt.to_row(steps) for receipt in self._receipts], refusal


def _switch(window: Window, receipt: Receipt) -> None:
    window.is_open = receipt.event == "start"


def _write(effect: WorldEffect, context: EffectContext, receipt: Receipt) -> None:
    starting = receipt.event == "start"
    before = receipt.before = [float(value) for value in effect.read(context.world)]
    expected = effect.start(context) if starting else effect.end(context)
    after = receipt.after = [float(value) for value in effect.read(context.world)]
    # An end may rightly change nothing, as under another effect's factor of 0.
    if after == before and (starting or expected is None):
        raise receipt.refuse(f"it changed nothing: {_shown(before)} before and after")
    if expected is not None and not (len(expected) == len(after) and _close(after, expected)):
        raise receipt.refuse(
            f"the world reads {_shown(after)} where {_shown(expected)} was written"
        )


def _close(found: Sequence[float], expected: Sequence[float]) -> bool:
    # Loose enough for an engine in single precision.
    return bool(np.allclose(found, expected, rtol=1e-4, atol=1e-6))


def _shown(values: Sequence[float]) -> str:
    return f"[{', '.join(f'{value:.6g}' for value in values)}]" if len(values) else "no value"
