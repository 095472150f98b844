"""The policy of both checkpoints: get behind the box, and push."""

import json
from pathlib import Path
from typing import Any

from refractal import Episode


class Pusher:
    def __init__(self, path: str) -> None:
        self.force = json.loads(Path(path).read_text(encoding="utf-8"))["force"]

    def act(self, observation: dict[str, Any], episode: Episode) -> list[float]:
        _, disc_y, _, box_y = observation["states"]
        return [self.force + episode.rng.normal(0, 1), 20 * (box_y - disc_y)]
