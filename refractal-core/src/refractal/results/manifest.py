"""What a results folder says of itself, so that reading it needs neither plan nor plugins."""

from typing import Any

import attrs

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
PLAN = "plan.json"


@attrs.frozen(kw_only=True)
class Level:
    """`value` is as written, in JSON, and `perturbations` is that column's text at this level."""

    level: float | None
    value: str
    perturbations: str


@attrs.frozen(kw_only=True)
class Sweep:
    """`neutral` is the level that the unperturbed episodes stand for, if the effect has one."""

    scenario_set: str
    tasks: tuple[str, ...]
    effect: str
    target: str | None
    argument: str
    neutral: float | None
    levels: tuple[Level, ...]


@attrs.frozen(kw_only=True)
class Manifest:
    """`checkpoints` is in the catalog's order. `tasks` has the planned episodes of each task,
    for one checkpoint. `source` is set for episodes that ran elsewhere and were imported."""

    plan_id: str
    checkpoints: tuple[str, ...]
    tasks: dict[str, int]
    sweeps: tuple[Sweep, ...] = ()
    # The checkpoints whose weights `build` did not find.
    unpinned: tuple[str, ...] = ()
    # A digest of which scenario is in which set. It is no part of `plan_id`, but rows carry it.
    grouping: str | None = None
    source: dict[str, Any] | None = None

    @property
    def episode_count(self) -> int:
        return len(self.checkpoints) * sum(self.tasks.values())


STOPPING = "stopping.json"


@attrs.frozen(kw_only=True)
class Stopping:
    """`units` are those of the complete rounds, in the plan's order.

    `decision` is what the rule returned when it stopped the run, with a sentence under "summary".
    """

    rule: str
    options: dict[str, Any]
    planned_units: int
    decision: dict[str, Any] | None = None
    units: tuple[str, ...] = attrs.field(default=(), repr=False)
