"""Whether writes to cameras and lights show. A rule's docstring is a promise and a cause."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refractal.errors import RefractalError
from refractal.testing.lab import Inapplicable, Lab
from refractal.testing.rig import Broken, unlike
from refractal.testing.trials import Call, write
from refractal.testing.writes import CAMERA, LIGHT, POSE

# Shades, out of 255, that a renderer's noise or a faint reflection could account for.
_FAINT = 8


def lights_are_all_listed(lab: Lab) -> None:
    """With every light at 0, what they lit is dark.

    A light is missing from `scene_capabilities`, such as one that follows the camera or an ambient
    one, so no perturbation can darken the scene.
    """
    lab.need_writes(LIGHT)
    lit = _shades(_images(lab))
    try:
        dark = _shades(_images(lab, *_lights_off(lab)))
    except RefractalError:
        raise Inapplicable("it refuses an intensity of 0") from None
    # A sky or a lamp keeps its brightness, and so is left out.
    if not (dimmed := lit - dark > _FAINT).any():
        raise Inapplicable("its lights show in no image")
    # What glows or mirrors the sky keeps some too, but hardly all that a camera sees does that.
    kept = float(np.median(dark[dimmed] / lit[dimmed]))
    if dark[dimmed].min() > _FAINT and kept > 0.3:
        raise Broken(f"with every light at 0, what they lit keeps {kept:.0%} of its brightness")


def light_acts(lab: Lab) -> bool | None:
    """A body that can be seen to move is lit by something."""
    usual = _images(lab)
    try:
        if unlike(_images(lab, *_lights_off(lab)), usual, lab.tolerance):
            return True
    except RefractalError:
        return None
    for body in lab.targets(POSE)[: 2 + lab.budget // 4]:
        moved = _images(lab, partial(lab.write, POSE, body))
        if unlike(moved, usual, lab.tolerance) and np.median(_shades(usual)) > _FAINT:
            return False
    return None


def camera_acts(lab: Lab) -> bool | None:
    """A sky looks the same from anywhere, but not in every direction."""
    usual, cameras = _images(lab), lab.targets(CAMERA)
    if unlike(_images(lab, lambda: _turn(lab, cameras)), usual, lab.tolerance):
        return True
    shown = [image for name, image in usual.items() if name in cameras]
    if not shown and len(cameras) >= len(usual):  # its images go by other names
        shown = list(usual.values())
    can_turn = all(len(CAMERA.read(lab.rig.world(), name)) == 7 for name in cameras)
    has_detail = any(np.ptp(image, axis=(0, 1)).max() > 4 * _FAINT for image in shown)
    return False if can_turn and has_detail else None


def _turn(lab: Lab, cameras: list[str]) -> None:
    for name in cameras:
        pose = CAMERA.read(lab.rig.world(), name)
        pose[:3] += 0.2
        if len(pose) == 7:
            quat = pose[3:] + np.array([0.1, 0.3, -0.2, 0.25])
            pose[3:] = quat / np.linalg.norm(quat)
        lab.call(CAMERA.setter, name, pose.tolist())


def _lights_off(lab: Lab) -> list[Call]:
    return [write(lab, LIGHT.setter, name, 0.0) for name in lab.targets(LIGHT)]


def _images(lab: Lab, *calls: Call) -> dict[str, Any]:
    """After a step, as not every adapter shows a write at once."""
    lab.reset()
    for call in calls:
        call()
    first = lab.rig.frame().observation
    lab.step()
    return dict((lab.rig.frame().observation or first)["images"])


def _shades(images: dict[str, Any]) -> NDArray[np.float64]:
    return np.concatenate([image.max(axis=2).ravel() for image in images.values()]).astype(float)
