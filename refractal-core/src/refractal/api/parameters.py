"""Scenario parameters: how they are generated, and how they are filtered."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from refractal.api.world import World
from refractal.errors import RefractalError

MAX_SCENARIOS = 2_000_000


class Generator(Protocol):
    """What a scenario set's `generator` names."""

    def __call__(
        self, params: Mapping[str, Mapping[str, Any]], seed: int
    ) -> Iterable[Mapping[str, Any]]:
        """The scenarios, each as JSON data by parameter name. `params` is as the set writes it.

        Equal arguments must give equal rows on every machine, and `MAX_SCENARIOS` of them at most.
        """


class Filter(Protocol):
    """What a scenario set's `filter` names. `build` asks it, and the lock keeps the answers."""

    def __call__(self, world: World, params: Mapping[str, Any]) -> bool:
        """Whether to keep the scenario, to which `world` has just been reset."""


class ParamErrors(RefractalError):
    """What a generator finds wrong with each parameter, by name."""

    def __init__(self, faults: Mapping[str, str]) -> None:
        super().__init__("; ".join(f"{name} {fault}" for name, fault in faults.items()))
        self.faults = faults
