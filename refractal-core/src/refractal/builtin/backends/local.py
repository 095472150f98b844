"""The `local` backend: processes for each worker on this machine, or all in this one."""

from refractal.run.job import Job
from refractal.run.processes import usable_cores


def run_local(job: Job) -> None:
    if job.jobs == 1:
        for worker in job.workers:
            job.run_here(worker)
        return
    names = {worker.id for worker in job.workers}
    first = [worker for worker in job.workers if worker.after not in names]
    fitting = max(usable_cores() // max(len(worker.cpuset) for worker in first), 1)
    job._run_apart(job.workers, min(job.jobs or fitting, len(first)))
