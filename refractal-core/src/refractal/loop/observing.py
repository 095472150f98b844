"""What a policy is sent: the adapter's observation, then its interface, then the effects."""

from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from refractal.api.observation import Indices, Interface, Observation
from refractal.api.simulator import BatchAdapter
from refractal.errors import RefractalError, did_you_mean
from refractal.loop.frames import Frames
from refractal.loop.lanes import Lanes
from refractal.loop.lift import reader_of
from refractal.loop.signals import Signals
from refractal.loop.trial import Setup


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


class Observer:
    def __init__(self, setup: Setup, worlds: BatchAdapter, lanes: Lanes, signals: Signals) -> None:
        self._interface, self._instruction = setup.interface, setup.task.instruction
        self._lanes, self.signals = lanes, signals
        self.scene_instructs = worlds.gives_instruction
        self._adapts = setup.interface.cameras is not None or setup.interface.image_size is not None
        self._read = reader_of(worlds, lanes, self._finish)

    def observe(self, asked: Indices) -> Frames:
        """Of the lanes that are still live afterwards."""
        frames = self._read(asked)
        if not self.signals.lanes:
            return frames
        rows = {n: row for row, n in enumerate(frames.lanes.tolist()) if n in self.signals.lanes}
        sent = self.signals.pass_on({lane: frames.row(row) for lane, row in rows.items()})
        edited = {rows[lane]: observation for lane, observation in sent.items()}
        return frames.edited(edited, self._lanes.live[frames.lanes]) if rows else frames

    def watch(self, unasked: Indices) -> None:
        """Show the effects that need every frame one that the policy does not get."""
        if len(unasked):
            frames = self._read(unasked)
            seen = {lane: frames.row(row) for row, lane in enumerate(frames.lanes.tolist())}
            self.signals.pass_on(seen, is_sent=False)

    def _finish(self, observation: Observation, rows: int | None) -> Observation:
        if not (self.scene_instructs and "task_description" in observation):
            text = self._instruction
            observation["task_description"] = text if rows is None else [text] * rows
        if self._adapts:
            observation["images"] = wanted_images(observation.get("images", {}), self._interface)
        return observation
