"""The `local` backend: a process for each worker on this machine, or all in this one."""

import logging
import os

from refractal.plan.model import Worker
from refractal.run.job import Job
from refractal.run.processes import stop_all

log = logging.getLogger(__name__)

# Deaths in a row, with no episode finished between them, after which a worker is not replaced.
_FRUITLESS_DEATHS = 6


def run_local(job: Job) -> None:
    if job.jobs == 1:
        for worker in job.workers:
            job.run_here(worker)
        return
    waiting, width = list(job.workers), _width(job)
    running: dict[str, _Supervised] = {}
    try:
        while (waiting or running) and not job.stop.is_set():
            unfinished = {*running, *(worker.id for worker in waiting)}
            ready = [worker for worker in waiting if worker.after not in unfinished]
            for worker in ready[: width - len(running)]:
                waiting.remove(worker)
                running[worker.id] = _Supervised(job, worker)
            job.stop.wait(0.02)
            running = {name: each for name, each in running.items() if each.goes_on()}
    finally:
        stop_all(each.child for each in running.values())


def _width(job: Job) -> int:
    names = {worker.id for worker in job.workers}
    first = [worker for worker in job.workers if worker.after not in names]
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(job.jobs or max(cores // max(len(w.cpuset) for w in first), 1), len(first))


class _Supervised:
    """A worker whose process is replaced when it dies. The new one is told which episodes ran."""

    def __init__(self, job: Job, worker: Worker) -> None:
        self._job, self._worker = job, worker
        self._deaths: dict[str, list[str]] = {}
        self._fruitless = 0
        self.child = job._spawn(worker, self._deaths)

    def goes_on(self) -> bool:
        child = self.child
        if not child.has_ended():
            return True
        if "halted" in child.news:
            self._job._halt(child.news["halted"] or f"{self._worker.id} was told to stop")
        if not (death := child.death):
            return False
        # An episode's second and third strikes are progress, towards recording it as an error.
        repeat = bool(child.running & self._deaths.keys())
        self._fruitless = 0 if "ended" in child.news else self._fruitless + (not repeat)
        for episode in child.running:
            self._deaths.setdefault(episode, []).append(death)
        if self._fruitless >= _FRUITLESS_DEATHS:
            log.warning("%s %s, and finishes no episode; giving up on it", self._worker.id, death)
            return False
        log.warning("%s %s; replacing it", self._worker.id, death)
        self.child = self._job._spawn(self._worker, self._deaths)
        return True
