"""What a policy is sent: the adapter's observation, then its interface, then the effects."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from refractal.api.observation import Indices, Interface, Mask, Observation
from refractal.api.simulator import BatchAdapter
from refractal.errors import FAULTS, RefractalError, did_you_mean
from refractal.loop.lanes import Lanes
from refractal.loop.lift import Lifted, take, unstack
from refractal.loop.signals import Signal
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
    """`signals` has the lanes with observation effects. A lane that cannot be observed fails."""

    def __init__(
        self, setup: Setup, worlds: BatchAdapter, lanes: Lanes, signals: Mapping[int, Signal]
    ) -> None:
        self._interface, self._instruction = setup.interface, setup.task.instruction
        self._worlds, self._lanes, self.signals = worlds, lanes, signals
        self.scene_instructs = worlds.gives_instruction
        self._adapts = setup.interface.cameras is not None or setup.interface.image_size is not None
        # One adapter for each lane, where the scene is written for one episode.
        self.views = (
            [worlds.lane(i) for i in range(lanes.width)] if isinstance(worlds, Lifted) else []
        )

    def one(self, lane: int) -> Observation | None:
        try:
            observation = self._finish(self.views[lane].observe(), self._instruction)
        except FAULTS as error:
            self._lanes.fail(lane, "observe", error)
            return None
        return self._send(lane, observation) if lane in self.signals else observation

    def together(self, asking: Indices) -> tuple[Indices, Observation]:
        """The lanes that could be observed, and a row for each of them."""
        if (batch := self._read(asking)) is None:
            return asking[:0], {}
        rows = np.flatnonzero(np.isin(asking, list(self.signals))).tolist() if self.signals else ()
        if not rows:
            return asking, batch
        batch = take(batch, np.arange(len(asking)))  # the adapter's arrays are not ours to edit
        for row in rows:
            if sent := self._send(asking.item(row), unstack(batch, row)):
                _put(batch, row, sent)
        kept = np.flatnonzero(self._lanes.live[asking])
        return asking[kept], batch if len(kept) == len(asking) else take(batch, kept)

    def watching(self) -> Mask:
        """The lanes with an effect that needs every frame."""
        mask = np.zeros(self._lanes.width, bool)
        mask[[lane for lane, signal in self.signals.items() if signal.every_frame]] = True
        return mask & self._lanes.live

    def watch(self, unasked: Indices) -> None:
        """Show those effects a frame that the policy does not get."""
        if len(unasked) and (batch := self._read(unasked)) is not None:
            for row, lane in enumerate(unasked.tolist()):
                try:
                    self.signals[lane].see(unstack(batch, row))
                except FAULTS as error:
                    self._lanes.fail(lane, "perturbation", error)

    def _read(self, lanes: Indices) -> Observation | None:
        try:
            return self._finish(self._worlds.observe_batch(lanes), [self._instruction] * len(lanes))
        except FAULTS as error:
            self._lanes.fail_all("observe", error, lanes)
            return None

    def _send(self, lane: int, observation: Observation) -> Observation | None:
        try:
            return self.signals[lane].send(observation)
        except FAULTS as error:
            self._lanes.fail(lane, "perturbation", error)
            return None

    def _finish(self, observation: Observation, instruction: str | list[str]) -> Observation:
        if not (self.scene_instructs and "task_description" in observation):
            observation["task_description"] = instruction
        if self._adapts:
            observation["images"] = wanted_images(observation.get("images", {}), self._interface)
        return observation


def _put(batch: dict[str, Any], row: int, observation: Observation) -> None:
    for key, value in observation.items():
        if isinstance(value, dict):
            _put(batch[key], row, value)
        else:
            batch[key][row] = value
