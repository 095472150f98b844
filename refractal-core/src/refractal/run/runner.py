"""`refractal run`: check, hand the workers to a backend, and gather what they publish."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import attrs

from refractal.build.weights import verify_weights
from refractal.catalog.hashing import canonical
from refractal.catalog.modules import importing_from
from refractal.episode.opening import check_subclasses
from refractal.errors import RefractalError
from refractal.plan.model import Plan, Worker
from refractal.plan.planfile import load_plan, save_plan
from refractal.plugins import Plugins
from refractal.results.folder import WritableResults, read_manifest
from refractal.results.status import Status, status_of
from refractal.results.store import Store, locate
from refractal.run.archive import archive, manifest_of
from refractal.run.conditions import (
    observe_conditions,
    record_conditions,
    refuse_changed_conditions,
)
from refractal.run.hosting import Host, choose_workers, refuse_changed_files
from refractal.run.job import Job
from refractal.run.preflight import preflight
from refractal.run.processes import Child, stop_all
from refractal.run.progress import reporting
from refractal.run.reuse import reusable
from refractal.run.rounds import Rounds
from refractal.run.servers import named_servers, own_servers
from refractal.run.settings import Link, Settings
from refractal.serving.dialing import Patience

log = logging.getLogger(__name__)

# Before the run, a server that cannot be reached is more likely a typo than a restart.
_FIRST_PATIENCE_SEC = 5.0


def run_plan(
    plan: Plan | str | Path,
    results: str | Path | None = None,
    *,
    backend: str = "local",
    jobs: int | None = None,
    workers: Sequence[str] = (),
    servers: Mapping[str, str] | None = None,
    providers: Mapping[str, str] | None = None,
    request_timeout: float = 120.0,
    server_patience: float | None = None,
    hang_timeout: float = 600.0,
    until_decided: bool = False,
    margin: float | None = None,
    reuse: Sequence[str | Path] = (),
    keep_actions: bool = True,
    allow_changes: bool = False,
    on_progress: Callable[[Status], None] | None = None,
    stop: threading.Event | None = None,
    plugins: Plugins | None = None,
) -> Status:
    """Run a plan, or what is left of it, into `results` or else its `results_uri`.

    The options are those of `refractal run`; `servers` has URLs by checkpoint id, and `providers`
    import strings by scene id. Setting `stop` ends the run after publishing the finished
    episodes, and a run that cannot go on sets it.
    """
    plan = plan if isinstance(plan, Plan) else load_plan(plan)
    plugins, stop = plugins or Plugins(), stop or threading.Event()
    launch, chosen = plugins.load("backends", backend), choose_workers(plan, workers)
    if margin is not None and not until_decided:
        raise RefractalError(
            "--margin needs --until-decided here; `refractal compare` takes it too"
        )
    if until_decided and workers:
        raise RefractalError("--until-decided judges whole rounds, so it cannot run with --worker")
    providers = dict(providers or {})
    check_subclasses((each.scene for each in plan.experiment.scenes.values()), providers)
    refuse_changed_files(plan)
    root = locate(plan.results_uri, plan.root) if results is None else locate(results)
    store = Store(root if root.name == plan.plan_id else root / plan.plan_id)
    read_manifest(store)  # refuses results in a newer format
    folder = WritableResults(store, manifest_of(plan))
    rounds = Rounds(plan, folder, margin, plugins) if until_decided else None
    conditions, before = observe_conditions(plan, plugins, providers), status_of(folder)
    settings = Settings(
        versions=canonical(conditions.versions),
        servers=named_servers(plan, servers or {}, plugins),
        providers=providers,
        patience=Patience(request_sec=request_timeout, server_sec=server_patience or 60.0),
        hang_sec=hang_timeout,
        keep_actions=keep_actions,
    )
    if before.total.left < before.total.planned and not allow_changes:
        refuse_changed_conditions(store, conditions)
    reuse = [reuse] if isinstance(reuse, str | Path) else reuse
    reused = reusable(plan, folder, reuse, None if allow_changes else conditions) if reuse else None
    to_run = before.total.planned - before.total.done - (0 if reused is None else len(reused))
    to_run = 0 if rounds and before.decided else to_run
    for each in plan.experiment.checkpoints:
        if not to_run or each.checkpoint.id in settings.servers:  # loading verifies the others
            verify_weights(plan.root, each.checkpoint, each.weights, missing_ok=True)
    with ExitStack() as stack:
        host = stack.enter_context(closing(Host(plan, plugins, settings, Link(stop))))
        job = None
        if to_run:
            plan_path = stack.enter_context(_prepared(host))
            _check(host, chosen, plan_path, server_patience, in_process=jobs == 1)
            job = Job(workers=chosen, jobs=jobs, host=host, results=folder, plan_path=plan_path)
        record_conditions(store, conditions)
        archive(store, plan)
        if reused is not None:
            folder.publish("reused", reused)
            log.info("Reused %s episodes.", f"{len(reused):,}")
        if on_progress:
            stack.enter_context(reporting(folder, on_progress))

        def run_round(last_unit: str | None) -> None:
            host.settings = attrs.evolve(host.settings, last_unit=last_unit)
            if job and not stop.is_set():
                launch(job)

        if rounds:
            rounds.run(run_round)
        elif job:
            folder.record_stopping(None)  # the whole plan is a fixed design again
            run_round(None)
    status = status_of(folder)
    if status.decided or not status.total.left:
        folder.gather()
    if on_progress:
        on_progress(status)
    return status


@contextmanager
def _prepared(host: Host) -> Iterator[Path]:
    """A copy of the plan for child processes, with the local modules and servers that it needs."""
    plan = host.plan
    with tempfile.TemporaryDirectory() as scratch, importing_from(plan.root):
        # Another run may replace the plan in the results with one for other hardware.
        save_plan(plan, path := Path(scratch, "plan.json"))
        with own_servers(plan, path, host.settings.servers, host.link.stop) as started:
            host.settings = attrs.evolve(host.settings, servers=host.settings.servers | started)
            yield path


def _check(
    host: Host, workers: Sequence[Worker], plan_path: Path, patience: float | None, in_process: bool
) -> None:
    """The preflight; in a child, so that this process holds no simulator and survives a crash."""
    settings = host.settings
    brief = attrs.evolve(settings.patience, server_sec=patience or _FIRST_PATIENCE_SEC)
    if in_process:
        host.settings = attrs.evolve(settings, patience=brief)
        preflight(host, workers)
        host.disconnect()
        host.settings = settings
        return
    names = [worker.id for worker in workers]
    child = Child("preflight", plan_path, attrs.evolve(settings, patience=brief), workers=names)
    try:
        while not child.has_ended():
            if host.link.stop.wait(0.01):
                return
        if child.death:
            log.warning("the check before the run %s; the workers will find the cause", child.death)
    finally:
        stop_all([child])
