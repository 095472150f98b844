"""The `local` backend: as many workers at once as the plan and this machine's cores allow."""

import os
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from refractal import Job, Worker


def run_local(job: Job) -> None:
    if job.jobs == 1:  # on this thread, where a debugger expects it
        for worker in job.workers:
            job.run_here(worker)
        return
    waiting, running = list(job.workers), dict[Future[None], Worker]()
    pool = ThreadPoolExecutor(width := _width(job))
    try:
        while (waiting or running) and not job.stop.is_set():
            unfinished = {worker.id for worker in (*waiting, *running.values())}
            ready = [worker for worker in waiting if worker.after not in unfinished]
            for worker in ready[: width - len(running)]:
                waiting.remove(worker)
                running[pool.submit(job.run_here, worker)] = worker
            for ended in wait(running, return_when=FIRST_COMPLETED).done:
                del running[ended]
    finally:
        pool.shutdown(wait=False)  # the run waits for them, and raises what they raised


def _width(job: Job) -> int:
    names = {worker.id for worker in job.workers}
    first = [worker for worker in job.workers if worker.after not in names]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    fitting = max((cores or 1) // max(len(worker.cpuset) for worker in first), 1)
    return min(job.jobs or fitting, len(first))
