"""The two ways in which workers start: from this process, or through a remote backend."""

import inspect
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import attrs

from refractal.catalog.modules import importing_from
from refractal.errors import RefractalError, did_you_mean
from refractal.plan.model import Worker
from refractal.plan.planfile import save_plan
from refractal.plugins import Plugins
from refractal.results.store import Store
from refractal.run.deployment import Deployment, RemoteBackend
from refractal.run.hosting import Host
from refractal.run.job import Job
from refractal.run.preflight import preflight
from refractal.run.processes import Child, stop_all
from refractal.run.servers import own_servers

log = logging.getLogger(__name__)

# Runs these workers, on the units up to this one or on all.
Launch = Callable[[tuple[Worker, ...], str | None], None]

# Before the run, a server that cannot be reached is more likely a typo than a restart.
_FIRST_PATIENCE_SEC = 5.0


def load_backend(
    plugins: Plugins, name: str, options: Mapping[str, str], images: Mapping[str, str]
) -> RemoteBackend | Callable[[Job], None]:
    target: Any = plugins.load("backends", name)
    is_remote = isinstance(target, type) and issubclass(target, RemoteBackend)
    if images and not (is_remote and target.file_name):
        raise RefractalError(f"the backend {name} runs no containers, so it takes no --image")
    known = [key.replace("_", "-") for key in inspect.signature(target).parameters if is_remote]
    for key in options:
        if key.replace("_", "-") not in known:
            raise RefractalError(
                f"the backend {name} has no option {key}{did_you_mean(key, known)}"
            )
    keywords = {key.replace("-", "_"): value for key, value in options.items()}
    backend: RemoteBackend = target(**keywords) if is_remote else target
    return backend


@contextmanager
def launching_here(
    backend: Callable[[Job], None],
    host: Host,
    workers: Sequence[Worker],
    store: Store,
    jobs: int | None,
    first_patience: float | None,
) -> Iterator[Launch]:
    """With the local modules importable, the servers started, and the preflight passed."""
    plan = host.plan
    with closing(host), tempfile.TemporaryDirectory() as scratch, importing_from(plan.root):
        # Another run may replace the plan in the results with one for other hardware.
        save_plan(plan, path := Path(scratch, "plan.json"))

        def launch(chosen: tuple[Worker, ...], last_unit: str | None) -> None:
            host.settings = attrs.evolve(host.settings, last_unit=last_unit)
            backend(Job(workers=chosen, jobs=jobs, host=host, store=store, plan_path=path))

        with own_servers(plan, path, host.settings.servers, host.link.stop) as started:
            host.settings = attrs.evolve(host.settings, servers=host.settings.servers | started)
            _check(host, workers, path, first_patience, in_process=jobs == 1)
            yield launch


@contextmanager
def launching_elsewhere(backend: RemoteBackend, whole: Deployment) -> Iterator[Launch]:
    def launch(chosen: tuple[Worker, ...], last_unit: str | None) -> None:
        options = [*whole._options, *([("last-unit", last_unit)] if last_unit else [])]
        backend.run(attrs.evolve(whole, workers=chosen, options=options))

    with closing(backend):
        backend.check(whole)
        yield launch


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
