"""The processes of one worker: one for each checkpoint whose code it loads, taking turns."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial

from refractal.plan.model import Plan, Worker
from refractal.run.processes import Child
from refractal.run.settings import Settings

log = logging.getLogger(__name__)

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
