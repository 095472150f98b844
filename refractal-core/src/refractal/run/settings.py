"""How a plan is run this time. None of it is identity, and none of it is stored."""

import threading
from collections.abc import Callable

import attrs

from refractal.serving.dialing import Patience


@attrs.frozen(kw_only=True)
class Served:
    url: str = attrs.field(repr=False)
    key: str | None = attrs.field(repr=False)


@attrs.frozen(kw_only=True)
class Settings:
    """`last_unit` limits a round to the units up to it in the plan's order.

    `deaths` says, for each episode that was under way when a worker died, how each time.
    """

    versions: str = ""
    servers: dict[str, Served] = attrs.Factory(dict)
    providers: dict[str, str] = attrs.Factory(dict)
    patience: Patience = attrs.Factory(Patience)
    hang_sec: float = 600.0
    keep_actions: bool = True
    device: str | None = None
    last_unit: str | None = None
    deaths: dict[str, list[str]] = attrs.Factory(dict)


@attrs.define
class Link:
    """A worker's line to whoever started it. `beats` rises while the worker is not hung."""

    stop: threading.Event = attrs.Factory(threading.Event)
    tell: Callable[[str, str], None] = lambda news, text: None
    beats: int = 0

    def stopped(self) -> bool:
        self.beats += 1
        return self.stop.is_set()
