"""The `local` backend: a process for each worker on this machine, or all in this one."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from refractal.plan.model import Worker
from refractal.plan.planfile import save_plan
from refractal.run.job import Job

log = logging.getLogger(__name__)

# Ctrl-C reaches the whole process group, but only the parent decides what it means.
_CHILD = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN);"
    " from refractal.backends.child import main; main()"
)


def run_local(job: Job) -> None:
    if _width(job) == 1:
        for worker in job.workers:
            job.run_here(worker)
        return
    job.release()
    with tempfile.TemporaryDirectory() as scratch:
        # Another run may replace the plan in the results with one for other hardware.
        path = Path(scratch, "plan.json")
        save_plan(job.plan, path)
        _run_processes(job, path)


def _width(job: Job) -> int:
    names = {worker.id for worker in job.workers}
    first = [worker for worker in job.workers if worker.after not in names]
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    width = min(job.jobs or max(cores // max(len(w.cpuset) for w in first), 1), len(first))
    if width > 1 and job.plan.servers:
        log.warning(
            "workers take turns, so that checkpoints that reserve VRAM are loaded only once"
        )
        return 1
    return width


def _run_processes(job: Job, plan_path: Path) -> None:
    waiting, width = list(job.workers), _width(job)
    running: dict[str, subprocess.Popen[bytes]] = {}
    try:
        while (waiting or running) and not job.stop.is_set():
            unfinished = {*running, *(worker.id for worker in waiting)}
            ready = [worker for worker in waiting if worker.after not in unfinished]
            for worker in ready[: width - len(running)]:
                waiting.remove(worker)
                running[worker.id] = _start(job, worker, plan_path)
            time.sleep(0.02)
            for name in [name for name, process in running.items() if process.poll() is not None]:
                process = running.pop(name)
                process.communicate()
                if code := process.returncode:
                    how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
                    log.warning("%s %s before it had finished", name, how)
    finally:
        _stop(list(running.values()))


def _start(job: Job, worker: Worker, plan_path: Path) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _CHILD, str(plan_path), worker.id, job.location, job.versions],
        stdin=subprocess.PIPE,
        stdout=2,  # what a policy prints must not end up in --json output
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)},
    )


def _stop(processes: "list[subprocess.Popen[bytes]]") -> None:
    """Ask each to publish and end. Another Ctrl-C while they do so kills them."""
    try:
        for process in processes:
            if process.stdin:
                process.stdin.close()
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()
