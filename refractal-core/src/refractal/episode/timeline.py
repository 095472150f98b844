"""One episode's perturbations: what starts and ends on which step, and the receipts of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs

from refractal.catalog.hashing import canonical
from refractal.catalog.schema import Perturbation
from refractal.episode.adapter import ActionSpec
from refractal.episode.effect import ActionEffect, Effect, EffectContext, SignalEffect, WorldEffect
from refractal.episode.fields import Path, paths_of
from refractal.episode.images import wanted_images
from refractal.episode.receipts import Receipt, Refused, agree, receipts_of, shown
from refractal.episode.trial import Block, Trial
from refractal.episode.windows import Signal, Window
from refractal.errors import RefractalError


class Timeline:
    """On one step, ends come before starts. Starts go in the order written, and ends in reverse."""

    def __init__(
        self,
        trial: Trial,
        block: Block,
        world: Any,
        spec: ActionSpec,
        clock: Callable[[], int],
    ) -> None:
        self._trial, self._world, self._spec, self._clock = trial, world, spec, clock
        self._interface = block.interface
        self.receipts: list[Receipt] = []
        self._shared: dict[Any, Any] = {}
        self._events: dict[int, list[tuple[Receipt, Callable[[Receipt], None]]]] = defaultdict(list)
        self._writes: list[tuple[WorldEffect, EffectContext, list[Receipt]]] = []
        self._windows: dict[str, list[Window]] = {"observation": [], "action": []}
        repeats: Counter[tuple[str, str | None]] = Counter()
        for perturbation in trial.perturbations:
            # Not by position, so that adding another effect leaves this one's draws alone.
            key = (perturbation.type, perturbation.target)
            repeats[key] += 1
            self._schedule(perturbation, block.effects[perturbation.type], [*key, repeats[key]])
        self.observations, self.actions = (
            Signal(windows) if windows else None for windows in self._windows.values()
        )

    @property
    def steps(self) -> Sequence[int]:
        return list(self._events)

    def _context(self, key: list[Any], entry: int | None = None) -> EffectContext:
        name, stream = f"effect {canonical(key)}", self._trial.stream
        return EffectContext(
            world=self._world,
            rng=stream(name),
            step_rng=lambda: stream(f"{name} {self._clock()}"),
            shared=self._shared,
            fit_image=self._fit_image,
            entry=entry,
        )

    def _fit_image(self, image: Any) -> Any:
        return wanted_images({"it": image}, attrs.evolve(self._interface, cameras=None))["it"]

    def _schedule(self, perturbation: Perturbation, cls: type[Effect], key: list[Any]) -> None:
        make: Callable[[], Any] = partial(cls, perturbation.target, **perturbation.args)
        effect, receipts = make(), receipts_of(perturbation)
        self.receipts += receipts
        fire: Callable[[Receipt], None]
        if isinstance(effect, WorldEffect):
            context = self._context(key)
            self._writes.append((effect, context, receipts))
            fire = partial(_write, effect, context)
        else:
            acts = isinstance(effect, ActionEffect)
            window = Window(
                receipts=receipts,
                paths=self._paths(effect),
                make=lambda path: (
                    make(),
                    self._context([*key, *path], int(path[0]) if acts else None),
                ),
                every_frame=effect.every_frame,
            )
            self._windows["action" if acts else "observation"].append(window)
            fire = partial(_switch, window)
        for receipt in receipts:
            events = self._events[receipt.at_step]
            events.insert(len(events) if receipt.event == "start" else 0, (receipt, fire))

    def _paths(self, effect: SignalEffect) -> Callable[[Any], list[Path]]:
        if not isinstance(effect, ActionEffect):
            return partial(paths_of, str(effect.target))
        if effect.target is not None and effect.target not in self._spec.names:
            raise RefractalError(f"the action has no part named {effect.target}")
        indexes = (
            [self._spec.names.index(effect.target)] if effect.target else range(self._spec.size)
        )
        return lambda _: [(str(index),) for index in indexes]

    def fire(self) -> None:
        step = self._clock()
        for receipt, action in self._events[step]:
            with receipt.answering():
                action(receipt)
            receipt.status, receipt.fired_step = "fired", step

    def close(self, world_is_intact: bool) -> None:
        """Complete every receipt, and then raise the first refusal."""
        checks = [partial(w.settle, noun) for noun, each in self._windows.items() for w in each]
        for effect, context, receipts in self._writes if world_is_intact else ():
            if [receipt.event for receipt in receipts if receipt.status == "fired"] == ["start"]:
                checks.append(partial(_confirm, effect, context, receipts[0]))
        refusals = []
        for check in checks:
            try:
                check()
            except Refused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]


def _switch(window: Window, receipt: Receipt) -> None:
    window.is_open = receipt.event == "start"


def _write(effect: WorldEffect, context: EffectContext, receipt: Receipt) -> None:
    starting = receipt.event == "start"
    before = receipt.before = [float(value) for value in effect.read(context.world)]
    expected = effect.start(context) if starting else effect.end(context)
    after = receipt.after = [float(value) for value in effect.read(context.world)]
    # An end may rightly change nothing, as under another effect's factor of 0.
    if after == before and (starting or expected is None):
        raise RefractalError(f"it changed nothing: {shown(before)} before and after")
    if expected is not None and not agree(after, expected):
        raise RefractalError(f"the world reads {shown(after)} where {shown(expected)} was written")


def _confirm(effect: WorldEffect, context: EffectContext, receipt: Receipt) -> None:
    with receipt.answering():
        effect.confirm(context)
