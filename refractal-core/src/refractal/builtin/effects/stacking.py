"""Changes that can be taken back, in windows that overlap.

To end a window, those opened after it are taken back too, and then applied again. Dividing or
subtracting would leave rounding error, turns do not commute, and two names may share a value.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import attrs
import numpy as np

from refractal.api.effect import EffectContext, WorldEffect
from refractal.api.observation import Floats
from refractal.errors import RefractalError
from refractal.loop.receipts import agree, misread, shown

Undo = Callable[[], object]


@attrs.define(eq=False)
class _Layer:
    """One open window: an effect for each of its targets, with their readings."""

    effects: Sequence["Reversible"]
    first: list[Floats] = attrs.Factory(list)
    left: list[Floats] = attrs.Factory(list)
    undos: list[Undo] = attrs.Factory(list)

    def read(self, world: Any) -> list[Floats]:
        return [np.array(effect.read(world), float) for effect in self.effects]

    def apply(self, world: Any) -> list[Floats]:
        self.first, self.undos = self.read(world), []
        return self.effects[0].write_all(self.effects, world, self.first, self.undos)

    def take_back(self) -> None:
        while self.undos:
            self.undos.pop()()

    def expect(self, world: Any, wanted: Sequence[Floats]) -> None:
        for found, each in zip(self.read(world), wanted, strict=True):
            if not agree(found, each):
                raise misread(found, each)

    def confirm(self, world: Any, asker: WorldEffect) -> None:
        for effect, now, left in zip(self.effects, self.read(world), self.left, strict=True):
            if not agree(now, left):
                what = "it" if effect.target == asker.target else f"the change to {effect.target}"
                raise RefractalError(
                    f"{what} did not last: {shown(left)} was written, and the scene made it"
                    f" {shown(now)}"
                )


class Reversible(WorldEffect):
    lasting: str | None = None

    @abstractmethod
    def changed(self, values: Floats) -> Floats: ...

    @abstractmethod
    def write(self, world: Any, values: Floats) -> object:
        """Returns what the setter did, which may be a function that takes the write back."""

    def write_all(
        self, effects: Sequence["Reversible"], world: Any, first: list[Floats], undos: list[Undo]
    ) -> list[Floats]:
        """Every value is worked out from `first`, so one that two names share changes once."""
        wanted = [effect.changed(values) for effect, values in zip(effects, first, strict=True)]
        for effect, old, new in zip(effects, first, wanted, strict=True):
            undo = effect.write(world, new)
            undos.append(undo if callable(undo) else partial(effect.write, world, old))
        return wanted

    @classmethod
    def start_all(cls, effects: Sequence[Self], contexts: Sequence[EffectContext]) -> list[Any]:
        world, stack = contexts[0].world, effects[0]._stack(contexts[0])
        stack.append(_Layer(effects))
        wanted = stack[-1].apply(world)
        _note_readings(stack, world)
        return wanted

    @classmethod
    def end_all(cls, effects: Sequence[Self], contexts: Sequence[EffectContext]) -> list[Any]:
        world, stack = contexts[0].world, effects[0]._stack(contexts[0])
        place = next(i for i, layer in enumerate(stack) if effects[0] in layer.effects)
        ended, *later = stack[place:]
        for layer in reversed(stack[place:]):
            layer.take_back()
        del stack[place]
        # A primitive that only multiplies cannot come back from 0.
        if not any(layer.effects[0].lasting for layer in later):
            ended.expect(world, ended.first)
        for layer in later:
            layer.expect(world, layer.apply(world))
        _note_readings(stack, world)
        return list(ended.read(world))

    def start(self, context: EffectContext) -> Sequence[float]:
        return list(self.start_all([self], [context])[0])

    def end(self, context: EffectContext) -> Sequence[float]:
        return list(self.end_all([self], [context])[0])

    def confirm(self, context: EffectContext) -> None:
        for layer in context.shared[type(self)]:
            if layer.effects[0] is self:
                layer.confirm(context.world, self)

    def _stack(self, context: EffectContext) -> list[_Layer]:
        """The open windows of this kind of effect, each confirmed to have lasted."""
        stack: list[_Layer] = context.shared.setdefault(type(self), [])
        for layer in stack:
            layer.confirm(context.world, self)
        return stack


def _note_readings(stack: Sequence[_Layer], world: Any) -> None:
    for layer in stack:
        layer.left = layer.read(world)
