"""How one checkpoint wants the scene."""

from typing import Annotated

import attrs

from refractal.catalog.fields import PAIR, Count, Name


@attrs.frozen(kw_only=True)
class Interface:
    """How one checkpoint wants the scene. None leaves the choice to the scene."""

    cameras: Annotated[tuple[Name, ...] | None, "Send only these of the scene's cameras."] = None
    image_size: Annotated[
        Annotated[tuple[Count, ...], PAIR] | None, "[height, width] of images."
    ] = None
    chunk_steps: Annotated[Count | None, "Play only this many actions of each chunk."] = None
