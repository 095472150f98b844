"""This catalog's own predicate and metric extractor.

`world` is the scene's adapter. Its `model` and `data` are MuJoCo's, but code that keeps to
primitives such as `get_body_pose` works on any engine. Editing this file changes the hash of the
tasks that name it, so old results are never mixed with new ones.
"""

import math
from typing import Any

IN_HAND = 0.035  # m from the hand's origin to the cube's
BOWL_RADIUS = 0.045  # m
ON_THE_BOTTOM = 0.032  # m; the cube's centre is at 0.02 when it lies flat


def placed(world: Any) -> bool:
    """The cube is at the bottom of the bowl, and the hand has let go and left."""
    cube = world.get_body_pose("cube")[:3]
    return (
        cube[2] < ON_THE_BOTTOM
        and math.dist(cube[:2], world.get_body_pose("bowl")[:2]) < BOWL_RADIUS
        and world.get_body_pose("hand")[2] - cube[2] > 2 * IN_HAND
    )


class Handling:
    """Made afresh for each episode, updated after every step, and asked for a result at the end."""

    def __init__(self) -> None:
        self.peak_height = 0.0
        self.release_height = 0.0

    def update(self, world: Any) -> None:
        cube = world.get_body_pose("cube")[:3]
        self.peak_height = max(self.peak_height, cube[2])
        if math.dist(cube, world.get_body_pose("hand")[:3]) < IN_HAND:
            self.release_height = cube[2]

    def result(self, world: Any) -> dict[str, float]:
        return {
            "placed": float(placed(world)),
            "peak_height": self.peak_height,
            # The cube's height when it was last in the hand.
            "release_height": self.release_height,
        }
