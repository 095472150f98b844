"""The cameras that a checkpoint wants, at the size that it wants them."""

from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from refractal.catalog.interface import Interface
from refractal.errors import RefractalError, did_you_mean


def asked_of_scene(interface: Interface) -> Interface:
    """What the adapter is told: images that are resized here are rendered at the scene's size."""
    if interface.resize in (None, "render"):
        return interface
    return attrs.evolve(interface, image_size=None, resize=None)


def wanted_images(images: dict[str, Any], interface: Interface) -> dict[str, Any]:
    """For one observation or a batch of them."""
    wanted = {}
    for camera in images if interface.cameras is None else interface.cameras:
        if camera not in images:
            hint = did_you_mean(camera, images)
            raise RefractalError(
                f"the interface asks for camera {camera}, which is not rendered{hint}"
            )
        image, size = images[camera], interface.image_size
        if size and image.shape[-3:-1] != size:
            if interface.resize in (None, "render"):
                raise RefractalError(
                    f"the interface asks for images of {size}, but {camera} is"
                    f" {image.shape[-3:-1]}; add `resize: pad` or `resize: stretch`"
                )
            image = _resized(np.asarray(image), size, pad=interface.resize == "pad")
        wanted[camera] = image
    return wanted


def _resized(image: NDArray[np.uint8], size: tuple[int, ...], pad: bool) -> NDArray[np.uint8]:
    """Bilinear, and rounded as openpi's client rounds, so that its models see the same pixels."""
    from PIL import Image

    if image.ndim == 4:
        return np.array([_resized(each, size, pad) for each in image])
    shrink = max(image.shape[0] / size[0], image.shape[1] / size[1])
    height, width = (max(int(side / shrink), 1) for side in image.shape[:2]) if pad else size
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    canvas = np.zeros((*size, image.shape[2]), np.uint8)
    scaled = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
    canvas[top : top + height, left : left + width] = np.asarray(scaled)
    return canvas
