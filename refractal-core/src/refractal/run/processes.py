"""Child processes for the work that may crash or hang: workers, the preflight, and servers."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn, cast

from refractal import formats
from refractal.errors import RefractalError, StorageError
from refractal.isolation.files import given_search_path
from refractal.isolation.probing import environment
from refractal.plan.model import Plan, Worker
from refractal.worker.settings import GRACE_SEC, Settings

log = logging.getLogger(__name__)

# Ctrl-C reaches the whole process group, but only the parent decides what it means. Standard
# output becomes the line to the parent, and what a policy prints goes to standard error. Imports
# make no garbage, so the collector waits until they are done.
_PRELUDE = (
    "import gc, os, signal; gc.disable(); signal.signal(signal.SIGINT, signal.SIG_IGN);"
    " line = os.dup(1); os.dup2(2, 1); from refractal.worker.child import main; main(line)"
)
_STARTING_SEC = 60.0
# OpenBLAS's idle threads would spin for a tenth of a second, on the other workers' cores.
_BRIEF_SPIN = {"OPENBLAS_THREAD_TIMEOUT": "20"}


class Child:
    """`running` has the episodes under way, and `news` the last text of each other kind.

    `turn` is its place in the queue while it waits for one. `wake` is set when it ends a turn.
    """

    def __init__(
        self,
        role: str,
        plan_path: Path,
        settings: Settings,
        env: Mapping[str, str] = {},
        wake: threading.Event | None = None,
        **details: Any,
    ) -> None:
        self.turn: tuple[int, ...] | None = None
        self._wake = wake or threading.Event()
        self.running: set[str] = set()
        self.news: dict[str, str] = {}
        self._hang_sec = settings.hang_sec
        self._heard_at, self._killed = time.monotonic(), False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PRELUDE, role],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_BRIEF_SPIN, **environment(given_search_path()), **env},
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        # Through the pipe, since settings hold keys.
        orders = {"plan": str(plan_path), "settings": formats.to_data(settings), **details}
        with suppress(BrokenPipeError):
            self._input.write(json.dumps(orders).encode() + b"\n")
            self._input.flush()

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                kind, text = json.loads(line)
                self._heard_at, self.news[kind] = time.monotonic(), text
                if kind == "warning":
                    log.warning("%s", text)
                elif kind == "began":
                    self.running.add(text)
                elif kind == "ended":
                    self.running.discard(text)
                elif kind == "turn":
                    self.turn = tuple(map(int, text.split()))
                if kind in ("turn", "done"):
                    self._wake.set()

    def give_turn(self) -> None:
        self.turn = None
        with suppress(BrokenPipeError):
            self._input.write(b".")
            self._input.flush()

    def has_ended(self, *, may_hang: bool = True) -> bool:
        """It is killed here if it has hung. A refusal that it ended with is raised."""
        allowed = self._hang_sec if "began" in self.news else max(self._hang_sec, _STARTING_SEC)
        if may_hang and time.monotonic() > self._heard_at + allowed:
            self._killed = True
            self._process.kill()
        if self._process.poll() is None:
            return False
        self._reader.join(1)  # a process that it forked may keep the pipe open
        self.ask_to_stop()
        for kind, error in (("refusal", RefractalError), ("storage", StorageError)):
            if kind in self.news:
                raise error(self.news[kind])
        return True

    @property
    def death(self) -> str | None:
        """How it ended, if that was not by finishing or by being stopped."""
        if self.news.keys() & {"done", "halted"}:
            return None
        if self._killed:
            return f"made no progress for {self._hang_sec:g} s (--hang-timeout)"
        code = self._process.returncode
        return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"

    def ask_to_stop(self) -> None:
        with suppress(BrokenPipeError):
            self._input.close()

    def wait(self, until: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(until - time.monotonic(), 0))

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def stop_all(children: Iterable[Child]) -> None:
    """Ask each to publish and end. Another Ctrl-C while they do so kills them."""
    children, until = list(children), time.monotonic() + GRACE_SEC
    try:
        for child in children:
            child.ask_to_stop()
        for child in children:
            child.wait(until)
    finally:
        for child in children:
            child.kill()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def no_quiet_exit() -> Iterator[None]:
    """`os._exit(0)` in a policy that runs in this process would end the command as a success."""
    leave, process = os._exit, os.getpid()

    def leave_incomplete(code: int) -> NoReturn:
        if os.getpid() != process:  # forked by the policy, and its own affair
            leave(code)
        print(f"error: the run was cut short by os._exit({code})", file=sys.stderr, flush=True)
        leave(3)

    os._exit = leave_incomplete  # type: ignore[assignment]
    try:
        yield
    finally:
        os._exit = leave


# Deaths in a row, with no episode finished between them, after which a process is not replaced.
_FRUITLESS_DEATHS = 6

Group = tuple[str, ...]
Deaths = dict[str, list[str]]


def groups_of(plan: Plan, settings: Settings) -> list[Group]:
    """The checkpoints of each process. A served one brings no code, so it joins the first."""
    names = [each.checkpoint.id for each in plan.experiment.checkpoints]
    others = [name for name in names if name not in settings.servers][1:]
    return [tuple(name for name in names if name not in others), *((name,) for name in others)]


class _Supervised:
    """A process that is replaced when it dies. The new one is told which episodes ran."""

    def __init__(self, name: str, spawn: Callable[[Deaths], Child]) -> None:
        self._name, self._spawn = name, spawn
        self._deaths: Deaths = {}
        self._fruitless = 0
        self.child = spawn(self._deaths)

    def goes_on(self, halt: Callable[[str], None]) -> bool:
        child = self.child
        if not child.has_ended():
            return True
        if "halted" in child.news:
            halt(child.news["halted"] or f"{self._name} was told to stop")
        if not (death := child.death):
            return False
        # An episode's second and third strikes are progress, towards recording it as an error.
        repeat = bool(child.running & self._deaths.keys())
        self._fruitless = 0 if "ended" in child.news else self._fruitless + (not repeat)
        for episode in child.running:
            self._deaths.setdefault(episode, []).append(death)
        if self._fruitless >= _FRUITLESS_DEATHS:
            log.warning("%s %s, and finishes no episode; giving up on it", self._name, death)
            return False
        log.warning("%s %s; replacing it", self._name, death)
        self.child = self._spawn(self._deaths)
        return True


class Crew:
    """Where the plan has no room for all their simulators, each starts when the last has ended."""

    def __init__(
        self,
        plan: Plan,
        worker: Worker,
        groups: Sequence[Group],
        spawn: Callable[[Group, Deaths], Child],
        halt: Callable[[str], None],
    ) -> None:
        self._worker, self._spawn, self._halt = worker, spawn, halt
        self._waiting = list(groups)
        self._running: list[_Supervised] = []
        is_concurrent = plan.experiment.execution_mode == "concurrent"
        self._room = len(groups) if is_concurrent else worker.copies

    @property
    def children(self) -> list[Child]:
        return [each.child for each in self._running]

    def goes_on(self, stop: threading.Event) -> bool:
        self._running = [each for each in self._running if each.goes_on(self._halt)]
        while self._waiting and len(self._running) < self._room and not stop.is_set():
            spawn = partial(self._spawn, self._waiting.pop(0))
            self._running.append(_Supervised(self._worker.id, spawn))
        turns = [child.turn for child in self.children if "done" not in child.news]
        if turns and None not in turns:
            first = min(filter(None, turns))
            for child in self.children:
                if child.turn == first:
                    child.give_turn()
        return bool(self._running)
