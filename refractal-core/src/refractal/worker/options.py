"""How a plan is run this time. None of it is identity, and none of it is stored."""

import threading
from collections.abc import Callable

import attrs

from refractal.isolation.keeping import Handling
from refractal.isolation.loaded import Loaded
from refractal.plan.model import Plan
from refractal.serving.dialing import Patience
from refractal.serving.likeness import Likeness

# Longer than a worker goes without publishing, so killing it after this loses no episode.
GRACE_SEC = 10.0


@attrs.frozen(kw_only=True)
class Served:
    url: str = attrs.field(repr=False)
    key: str | None = attrs.field(repr=False)
    # Started by this run, on this machine.
    is_own: bool = False


@attrs.frozen(kw_only=True)
class Preflight:
    """What the check before the run found. `renderers` is by scene, the others by checkpoint."""

    handlings: dict[str, Handling] = attrs.Factory(dict)
    likenesses: dict[str, Likeness] = attrs.Factory(dict)
    renderers: dict[str, str] = attrs.Factory(dict)
    loaded: Loaded = attrs.Factory(Loaded)

    def __or__(self, other: "Preflight") -> "Preflight":
        names = attrs.fields_dict(Preflight)
        return Preflight(**{name: getattr(self, name) | getattr(other, name) for name in names})


@attrs.frozen(kw_only=True)
class Options:
    """What every process of a run is told. `servers` is by checkpoint, `providers` by scene."""

    versions: str = ""
    servers: dict[str, Served] = attrs.Factory(dict)
    providers: dict[str, str] = attrs.Factory(dict)
    patience: Patience = attrs.Factory(Patience)
    hang_sec: float = 600.0
    keep_actions: bool = True
    device: str | None = None
    found: Preflight = attrs.Factory(Preflight)

    def elsewhere(self, plan: Plan) -> set[str]:
        """The hashes of the checkpoints whose files may be on another machine."""
        named = {name for name, served in self.servers.items() if not served.is_own}
        return {each.hash for each in plan.experiment.checkpoints if each.checkpoint.id in named}


@attrs.define
class Parent:
    """A process's line to whoever started it. `beats` rises while the process is not hung."""

    stop: threading.Event = attrs.Factory(threading.Event)
    tell: Callable[[str, str], None] = lambda news, text: None
    beats: int = 0
    # Released by the parent, where a worker has several processes.
    turns: threading.Semaphore | None = None

    def await_turn(self, *place: int) -> None:
        """Of a worker's processes, those go on whose `place` is the least."""
        if self.turns:
            self.tell("turn", " ".join(map(str, place)))
            while not (self.turns.acquire(timeout=0.1) or self.stopped()):
                pass

    def stopped(self) -> bool:
        self.beats += 1
        return self.stop.is_set()
