"""How one checkpoint wants the scene."""

from typing import Annotated, Any, Literal

import attrs

from refractal.catalog.fields import PAIR, Count, FieldError, Name
from refractal.errors import did_you_mean

# A checkpoint's hash holds only its preset's name, so what a preset means can never change.
_PRESETS: dict[str, dict[str, Any]] = {
    "vla-eval": {},
    "openpi": {"image_size": (224, 224), "resize": "pad", "chunk_steps": 5},
}
_KEYS = ("states", "task_description", "actions")


@attrs.frozen(kw_only=True)
class Interface:
    """How one checkpoint wants the scene. None leaves the choice to the preset or the scene."""

    preset: Annotated[
        Literal["vla-eval", "openpi"] | None, "The conventions of the ecosystem that it is from."
    ] = None
    cameras: Annotated[tuple[Name, ...] | None, "Send only these of the scene's cameras."] = None
    image_size: Annotated[
        Annotated[tuple[Count, ...], PAIR] | None, "[height, width] of images."
    ] = None
    resize: Annotated[
        Literal["render", "pad", "stretch"] | None, "How images come to have image_size."
    ] = None
    state: Annotated[Name | None, "Which of the scene's conventions states follows."] = None
    gripper: Annotated[Name | None, "How the scene reads the gripper's action."] = None
    chunk_steps: Annotated[Count | None, "Play only this many actions of each chunk."] = None
    keys: Annotated[dict[str, Name] | None, "A server's names for the fields."] = None
    ignore: Annotated[tuple[str, ...] | None, "Its server's requests that it is right without."] = (
        None
    )

    def __attrs_post_init__(self) -> None:
        if self.resize and not (self.image_size or self.preset == "openpi"):
            raise FieldError("there is no image_size to resize to", "resize")
        for key in self.keys or ():
            if key not in _KEYS and not key.startswith("images."):
                hint = did_you_mean(key, [*_KEYS, "images.CAMERA"])
                raise FieldError(f"{key} is no field{hint}", "keys")


def with_preset(interface: Interface) -> Interface:
    """The interface, with its preset's values where it gives none."""
    preset = _PRESETS[interface.preset or "vla-eval"]
    return attrs.evolve(
        interface,
        **{key: value for key, value in preset.items() if getattr(interface, key) is None},
    )
