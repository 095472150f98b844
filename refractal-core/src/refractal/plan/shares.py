"""One scene's work: what a worker of it needs, how long it takes, and how it divides."""

import heapq
import math
from collections.abc import Iterable
from functools import cached_property

import attrs

from refractal.catalog.schema import ResourceShape
from refractal.plan.model import Assignment


@attrs.frozen
class Need:
    cores: int = 0
    memory_mb: int = 0
    vram_mb: int = 0

    def __or__(self, other: "Need") -> "Need":
        """Enough for either, one after the other."""
        return Need(*map(max, attrs.astuple(self), attrs.astuple(other)))


@attrs.frozen(kw_only=True, eq=False)
class SceneWork:
    """`scenarios` and `max_steps` are by task."""

    scene: str
    engine: str
    shape: ResourceShape
    scenarios: dict[str, int]
    max_steps: dict[str, int]
    seeds: int
    checkpoints: int
    concurrent: bool
    # One for each checkpoint that is loaded in the worker, and at least one.
    processes: int = 1

    @property
    def side_by_side(self) -> int:
        """The batches that one worker steps at once."""
        return self.checkpoints if self.concurrent else 1

    @property
    def copies(self) -> int:
        """The processes that one worker must have at once."""
        return self.processes if self.concurrent else 1

    @cached_property
    def need(self) -> Need:
        shape = self.shape
        envs = shape.envs_per_process * self.side_by_side
        vram_mb = shape.vram_base_mb * self.copies + shape.vram_per_env_mb * envs
        return Need(shape.cpu_cores * self.side_by_side, shape.memory_mb * self.copies, vram_mb)

    @cached_property
    def units(self) -> int:
        """The most workers that it can be divided among."""
        counts = {"scene": 1, "task": len(self.scenarios), "scenario": sum(self.scenarios.values())}
        if self.shape.partition_unit == "scenario":  # a worker should fill its batch
            batches = math.ceil(counts["scenario"] * self.seeds / self.shape.envs_per_process)
            return min(counts["scenario"], batches)
        return counts[self.shape.partition_unit]

    @cached_property
    def total_seconds(self) -> float:
        return self.seconds(self.split(1)[0])

    def stepping_seconds(self, share: Iterable[Assignment]) -> float:
        """Time spent stepping, summed over the checkpoints."""
        steps = sum(
            math.ceil((each.stop - each.start) * self.seeds / each.envs) * self.max_steps[each.task]
            for each in share
        )
        return steps * self.checkpoints * self.shape.sec_per_1k_steps / 1000

    def seconds(self, share: Iterable[Assignment]) -> float:
        """How long one worker takes over a share."""
        return self.shape.startup_sec + self.stepping_seconds(share) / self.side_by_side

    def split(self, workers: int) -> list[list[Assignment]]:
        """Shares of about equal cost, none empty, for at most `units` workers."""
        if self.shape.partition_unit == "scenario":
            return self._split_scenarios(workers)
        loads = [(0, index) for index in range(workers)]
        owner = {}
        for task in sorted(self.scenarios, key=self._cost, reverse=True):
            load, owner[task] = loads[0]
            heapq.heapreplace(loads, (load + self._cost(task), owner[task]))
        shares: list[list[Assignment]] = [[] for _ in range(workers)]
        for task, count in self.scenarios.items():
            shares[owner[task]].append(self._assign(task, 0, count))
        return shares

    def _cost(self, task: str) -> int:
        return self.scenarios[task] * self.max_steps[task]

    def _assign(self, task: str, start: int, stop: int) -> Assignment:
        envs = self.shape.envs_per_process
        return Assignment(scene=self.scene, task=task, start=start, stop=stop, envs=envs)

    def _split_scenarios(self, workers: int) -> list[list[Assignment]]:
        # Every worker takes a slice of every task. Episodes often end long before their budget,
        # by more in some tasks than in others, and this keeps the shares even all the same.
        shares: list[list[Assignment]] = [[] for _ in range(workers)]
        turn = 0
        for task, count in self.scenarios.items():
            start = 0
            for index in range(min(workers, count)):
                stop = start + count // workers + (index < count % workers)
                shares[(turn + index) % workers].append(self._assign(task, start, stop))
                start = stop
            turn += count % workers
        return shares
