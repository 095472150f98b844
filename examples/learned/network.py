"""A small network as a policy for the starter scene. Its weights come from train.py."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refractal import Episodes

Floats = NDArray[np.float64]

# What an output of 1 means: m/s for the hand, and m for the fingers.
ACTION_SCALE = np.array([0.3, 0.3, 0.3, 0.04])


def features(states: Floats, instructions: list[str]) -> Floats:
    """A row for each episode: where the hand is, where the cube is from it, and the task."""
    hand, fingers, cube = states[:, 0:3], states[:, 3:4], states[:, 5:8]
    placing = [[float("bowl" in text)] for text in instructions]
    return np.hstack([10 * hand, 50 * fingers, 30 * (cube - hand), 2 * states[:, 12:16], placing])


def forward(layers: list[Floats], inputs: Floats) -> list[Floats]:
    """The activations of every layer. A layer's last row is its bias."""
    activations = [inputs]
    for layer in layers:
        sums = activations[-1] @ layer[:-1] + layer[-1]
        activations.append(sums if layer is layers[-1] else np.tanh(sums))
    return activations


class Network:
    def __init__(self, path: str | Path) -> None:
        with np.load(path) as saved:
            self.layers = [saved[name] for name in saved.files]

    def act_batch(self, observations: dict[str, Any], episodes: Episodes) -> Floats:
        inputs = features(observations["states"], observations["task_description"])
        return forward(self.layers, inputs)[-1] * ACTION_SCALE
