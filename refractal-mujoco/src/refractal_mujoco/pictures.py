"""Which arrays of an observation are pictures, and each of them as height x width x 3."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

# Anything narrower is more likely a table of counts.
_LEAST_SIDE = 8

# Selects one picture from an array: height x width, with three channels on either side or none.
Index = tuple[int | slice, ...]


def is_plain_picture(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[2:] == (3,)


def pictures_in(space: Any) -> dict[str, Index]:
    """Each picture of a space, by what follows the space's name in its own. Most hold none."""
    if is_plain_picture(space):
        return {"": ()}
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) < 2:
        return {}
    return dict(_split(space.shape)) if space.high.max(initial=0) == 255 else {}


def as_rgb(array: Any, index: Index) -> NDArray[np.uint8]:
    picture = np.asarray(array)[index]
    if picture.ndim == 2:
        return np.stack([picture] * 3, axis=-1)
    return np.array(picture if picture.shape[2] == 3 else np.moveaxis(picture, 0, 2), order="C")


def _split(shape: tuple[int, ...]) -> Iterator[tuple[str, Index]]:
    if len(shape) == 2 and min(shape) >= _LEAST_SIDE:
        yield "", ()
    elif len(shape) == 4:
        for frame in range(shape[0]):
            yield from ((f".{frame}{end}", (frame, *index)) for end, index in _split(shape[1:]))
    elif len(shape) == 3:
        for axis, sides in ((2, shape[:2]), (0, shape[1:])):
            if min(sides) < max(_LEAST_SIDE, (planes := shape[axis]) + 1):
                continue
            if planes == 3:
                yield "", ()
                return
            # Four planes may be RGBA, RGB with depth, or grey frames. Apart, none is lost.
            for plane in range(planes):
                yield f".{plane}" if planes > 1 else "", (*[slice(None)] * axis, plane)
