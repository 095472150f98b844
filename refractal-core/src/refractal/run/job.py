"""What a backend is given."""

import logging
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from refractal.errors import Halted, RefractalError, refusing_faults
from refractal.plan.model import Plan, Worker
from refractal.results.store import Store
from refractal.run.processes import Child, Crew, Deaths, Group, groups_of, stop_all
from refractal.worker.process import Host
from refractal.worker.worker import run_worker

log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class Job:
    """Workers to run, in any order and at most `jobs` at once, until `stop` is set.

    A worker skips what is published already, so running one twice does no harm.
    """

    workers: tuple[Worker, ...]
    jobs: int | None
    _host: Host
    _store: Store
    _plan_path: Path

    @property
    def plan(self) -> Plan:
        return self._host.plan

    @property
    def stop(self) -> threading.Event:
        return self._host.link.stop

    @property
    def location(self) -> str:
        """The folder of this plan's results."""
        return str(self._store)

    def run_here(self, worker: Worker) -> None:
        """Run one worker in this process, unless its checkpoints' code cannot share one.

        It sets `stop` if the run cannot go on.
        """
        try:
            if not self._host.is_crowded:
                with refusing_faults():
                    run_worker(self._host, worker, self._store)
        except Halted as halt:
            self._halt(str(halt))
        except RefractalError:
            if not self._host.give_way():
                raise
        if self._host.is_crowded:
            self._run_apart([worker], 1)

    def _run_apart(self, workers: Sequence[Worker], width: int) -> None:
        """With a process for each checkpoint, and `width` workers at once."""
        waiting, wake = list(workers), threading.Event()
        groups = groups_of(self.plan, self._host.settings)
        running: dict[str, Crew] = {}
        try:
            while (waiting or running) and not self.stop.is_set():
                unfinished = {*running, *(worker.id for worker in waiting)}
                ready = [worker for worker in waiting if worker.after not in unfinished]
                for worker in ready[: width - len(running)]:
                    waiting.remove(worker)
                    spawn = partial(self._spawn, worker, wake)
                    running[worker.id] = Crew(self.plan, worker, groups, spawn, self._halt)
                wake.clear()
                running = {name: crew for name, crew in running.items() if crew.goes_on(self.stop)}
                wake.wait(0.02)
        finally:
            stop_all(child for crew in running.values() for child in crew.children)

    def _halt(self, reason: str) -> None:
        if reason and not self.stop.is_set():
            log.warning("%s", reason)
        self.stop.set()

    def _spawn(self, worker: Worker, wake: threading.Event, group: Group, deaths: Deaths) -> Child:
        settings = attrs.evolve(self._host.settings, deaths=deaths, checkpoints=group)
        turns = len(group) < len(self.plan.experiment.checkpoints)
        orders: dict[str, Any] = {"worker": worker.id, "location": self.location, "turns": turns}
        return Child("work", self._plan_path, settings, wake=wake, **orders)
