"""What `run --until-decided` stores with its results."""

from typing import Any

import attrs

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
