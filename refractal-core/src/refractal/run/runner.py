"""`refractal run`: check, hand the workers to a backend, and gather what they publish."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from refractal.catalog.hashing import canonical
from refractal.catalog.modules import importing_from
from refractal.errors import RefractalError, did_you_mean
from refractal.plan.model import Plan, Worker
from refractal.plan.planfile import load_plan
from refractal.plugins import Plugins
from refractal.results.folder import WritableResults, read_manifest
from refractal.results.status import STATUS_COLUMNS, Status, summarise
from refractal.results.store import Store, locate
from refractal.run.archive import archive, manifest_of
from refractal.run.conditions import (
    observe_conditions,
    record_conditions,
    refuse_changed_conditions,
)
from refractal.run.hosting import Host, refuse_changed_files
from refractal.run.job import Job
from refractal.run.preflight import preflight
from refractal.run.progress import reporting


def run_plan(
    plan: Plan | str | Path,
    results: str | Path | None = None,
    *,
    backend: str = "local",
    jobs: int | None = None,
    workers: Sequence[str] = (),
    allow_changes: bool = False,
    on_progress: Callable[[Status], None] | None = None,
    stop: threading.Event | None = None,
    plugins: Plugins | None = None,
) -> Status:
    """Run a plan, or what is left of it, into `results` or else its `results_uri`.

    `workers` picks some by id. `allow_changes` resumes although metrics or package versions
    differ. Setting `stop` ends the run after publishing the finished episodes.
    """
    plan = plan if isinstance(plan, Plan) else load_plan(plan)
    plugins, stop = plugins or Plugins(), stop or threading.Event()
    launch, chosen = plugins.load("backends", backend), choose_workers(plan, workers)
    refuse_changed_files(plan)
    root = locate(plan.results_uri, plan.root) if results is None else locate(results)
    store = Store(root if root.name == plan.plan_id else root / plan.plan_id)
    read_manifest(store)  # refuses results in a newer format
    folder = WritableResults(store, manifest_of(plan))
    conditions = observe_conditions(plan, plugins)
    status = summarise(folder, folder.episodes(STATUS_COLUMNS))
    host = Host(plan, plugins)
    with importing_from(plan.root):
        # First, so that another engine version is refused as such and not as a mere condition.
        preflight(host, chosen, stop.is_set)
        if status.total.left < status.total.planned and not allow_changes:
            refuse_changed_conditions(store, conditions)
        record_conditions(store, conditions)
        archive(store, plan)
        if not status.complete:
            versions = canonical(conditions.versions)
            job = Job(
                workers=chosen, jobs=jobs, stop=stop, host=host, results=folder, versions=versions
            )
            with reporting(folder, on_progress) if on_progress else nullcontext():
                launch(job)
    status = summarise(folder, folder.episodes(STATUS_COLUMNS))
    if not status.total.left:
        folder.gather()
    if on_progress:
        on_progress(status)
    return status


def choose_workers(plan: Plan, names: Sequence[str]) -> tuple[Worker, ...]:
    """The workers with these ids or numbers; all of them when none is named."""
    by_id = {worker.id: worker for worker in plan.workers}
    known = {str(index): worker for index, worker in enumerate(plan.workers)} | by_id
    for name in names:
        if name not in known:
            raise RefractalError(f"the plan has no worker {name}{did_you_mean(name, by_id)}")
    return tuple(dict.fromkeys(known[name] for name in names)) or plan.workers
