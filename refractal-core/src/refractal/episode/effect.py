"""What an effect is. A catalog's perturbation is made as `Cls(target, **args)`, once an episode.

Effects call only an adapter's primitives and import no simulator, so `plan` can make one and ask
it whether a scene supports it. A `RefractalError` from `__init__` or `check` refuses the plan,
and one from any other method refuses the episode.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

Capabilities = Mapping[str, Any]


@attrs.frozen(kw_only=True)
class EffectContext:
    """`rng` is this effect's own stream, and `step_rng()` gives another for each step.

    `shared` is one dict for all effects of the episode. `fit_image` does to an image of the
    scene's what the checkpoint's interface does to its cameras. `entry` is the index, in the
    action, of the value that an action effect is given.
    """

    world: Any
    rng: np.random.Generator
    step_rng: Callable[[], np.random.Generator]
    shared: dict[Any, Any]
    fit_image: Callable[[Any], Any] = lambda image: image
    entry: int | None = None


class Effect:
    # What the adapter must have.
    primitives: ClassVar[tuple[str, ...]] = ()
    # For each argument with levels, the level that does nothing: where a sweep's curve starts.
    neutral: ClassVar[Mapping[str, float]] = {}
    # Why it may not have an `until_step`, if it may not.
    lasting: str | None = None

    def __init__(self, target: str | None) -> None:
        self.target = target

    def check(self, capabilities: Capabilities) -> None:
        """Raise if what `build` recorded of the scene rules this out."""


class WorldEffect(Effect, ABC):
    """A write to the world. Refractal reads before and after it, and that is the receipt."""

    lasting: str | None = "it cannot be undone"

    @abstractmethod
    def read(self, world: Any) -> Sequence[float]:
        """The numbers in which the write lands."""

    @abstractmethod
    def start(self, context: EffectContext) -> Sequence[float] | None:
        """Write. Return what `read` should now give, to have the episode refused if it does not."""

    def end(self, context: EffectContext) -> Sequence[float] | None:
        """Take back this effect's write and no other's. Called only if `lasting` is None."""
        raise NotImplementedError

    def confirm(self, context: EffectContext) -> None:
        """Called if the episode ends before the effect does. Raise if the write has been lost."""


class SignalEffect(Effect, ABC):
    """A change to one value each time that it passes between the world and the policy."""

    # Whether `see` is to be called, which for observations means rendering every frame.
    every_frame: ClassVar[bool] = False

    def see(self, value: Any, open_window: bool) -> None:
        """Given a copy of the value on every step from the episode's first, before `transform`."""

    @abstractmethod
    def transform(self, value: Any, context: EffectContext) -> Any:
        """The new value, of the same shape and type, or None if it cannot apply yet.

        `value` is a copy, and may be edited and returned.
        """


class ObservationEffect(SignalEffect, ABC):
    """`target` is `states`, `task_description`, `images.CAMERA`, or `images` for every camera."""

    primitives: ClassVar[tuple[str, ...]] = ("transform_observation",)
    # The fields that it can act on.
    fields: ClassVar[tuple[str, ...]] = ("states", "images", "task_description")


class ActionEffect(SignalEffect, ABC):
    """`target` is a name in the action spec, or None for the whole action."""
