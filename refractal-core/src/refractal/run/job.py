"""What a backend is given."""

import logging
import threading
from pathlib import Path

import attrs

from refractal.episode.policy import Halted
from refractal.plan.model import Plan, Worker
from refractal.results.store import Store
from refractal.run.hosting import Host
from refractal.run.processes import Child
from refractal.run.worker import run_worker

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
        """Run one worker in this process. It sets `stop` if the run cannot go on."""
        try:
            run_worker(self._host, worker, self._store)
        except Halted as halt:
            self._halt(str(halt))

    def _halt(self, reason: str) -> None:
        if reason and not self.stop.is_set():
            log.warning("%s", reason)
        self.stop.set()

    def _spawn(self, worker: Worker, deaths: dict[str, list[str]]) -> Child:
        settings = attrs.evolve(self._host.settings, deaths=deaths)
        return Child("work", self._plan_path, settings, worker=worker.id, location=self.location)
