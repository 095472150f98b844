"""An effect, a generator, a predicate, an extractor and a backend. None needs the engine."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refractal import EffectContext, Job, WorldEffect


class AddLoad(WorldEffect):
    primitives = ("get_body_mass", "set_body_mass")
    neutral = {"kg": 0.0}  # noqa: RUF012
    lasting = None  # so it may have an until_step

    def __init__(self, target: str | None, kg: float) -> None:
        super().__init__(target)
        self.kg = kg

    def read(self, world: Any) -> Sequence[float]:
        return [world.get_body_mass(self.target)]

    def start(self, context: EffectContext) -> Sequence[float]:
        return self._add(context.world, self.kg)

    def end(self, context: EffectContext) -> Sequence[float]:
        return self._add(context.world, -self.kg)

    def _add(self, world: Any, kg: float) -> Sequence[float]:
        world.set_body_mass(self.target, mass := world.get_body_mass(self.target) + kg)
        return [mass]


def diagonal(params: Mapping[str, Any], seed: int) -> Iterator[dict[str, float]]:
    """Rows that go through every `range` at once, in the most `steps` that any asks for."""
    steps = max(axis.get("steps", 2) for axis in params.values())
    for step in range(steps):
        ranges = ((name, *axis["range"]) for name, axis in params.items())
        yield {name: low + (high - low) * step / (steps - 1) for name, low, high in ranges}


def past(world: Any, body: str, x: float) -> bool:
    return bool(world.get_body_pose(body)[0] > x)


class Distance:
    def __init__(self, body: str) -> None:
        self.body, self.path = body, list[Sequence[float]]()

    def update(self, world: Any) -> None:
        self.path.append(world.get_body_pose(self.body)[:3])

    def result(self, world: Any) -> dict[str, float]:
        return {"distance": sum(map(math.dist, self.path, self.path[1:]))}


def shortest_first(job: Job) -> None:
    for worker in sorted(job.workers, key=lambda worker: worker.episode_count):
        if not job.stop.is_set():
            job.run_here(worker)
