"""What a backend is given."""

import threading

import attrs

from refractal.plan.model import Plan, Worker
from refractal.results.folder import WritableResults
from refractal.run.hosting import Host
from refractal.run.worker import run_worker


@attrs.frozen(kw_only=True)
class Job:
    """Workers to run, in any order and at most `jobs` at once, until `stop` is set.

    A worker skips what is published already, so running one twice does no harm.
    """

    workers: tuple[Worker, ...]
    jobs: int | None
    stop: threading.Event
    _host: Host
    _results: WritableResults
    versions: str

    @property
    def plan(self) -> Plan:
        return self._host.plan

    @property
    def location(self) -> str:
        """The folder of this plan's results."""
        return self._results.location

    def run_here(self, worker: Worker) -> None:
        """Run one worker in this process."""
        run_worker(self._host, worker, self._results, self.versions, self.stop)

    def release(self) -> None:
        """Free the policies that this process loaded, before workers elsewhere load their own."""
        self._host.unload()
