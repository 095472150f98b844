"""The two ways in which workers start: from this process, or through a remote backend."""

import inspect
import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import attrs

from refractal import formats
from refractal.errors import RefractalError, did_you_mean, refusing_faults
from refractal.isolation.loaded import Loaded
from refractal.plan.model import Worker
from refractal.plan.planfile import save_plan
from refractal.plugins import Plugins
from refractal.results.ledger import changed_on_disk, listed
from refractal.results.store import Store
from refractal.run.deployment import Deployment, RemoteBackend
from refractal.run.job import Job
from refractal.run.processes import Child, groups_of, no_quiet_exit, stop_all, usable_cores
from refractal.run.servers import own_servers
from refractal.worker.preflight import preflight
from refractal.worker.process import Host
from refractal.worker.settings import Findings, Settings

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
) -> Iterator[tuple[Launch, Findings]]:
    """With the local modules importable, the servers started, and the preflight passed."""
    plan = host.plan
    with host.hosting(), no_quiet_exit(), tempfile.TemporaryDirectory() as scratch:
        # Another run may replace the plan in the results with one for other hardware.
        save_plan(plan, path := Path(scratch, "plan.json"))

        def launch(chosen: tuple[Worker, ...], last_unit: str | None) -> None:
            host.settings = attrs.evolve(host.settings, last_unit=last_unit)
            backend(Job(workers=chosen, jobs=jobs, host=host, store=store, plan_path=path))

        with own_servers(plan, path, host.settings.servers, host.link.stop) as started:
            host.settings = attrs.evolve(host.settings, servers=host.settings.servers | started)
            found = _check(host, workers, path, first_patience, jobs)
            kept = attrs.evolve(host.settings.found | found, loaded=Loaded())
            host.settings = attrs.evolve(host.settings, found=kept)
            yield launch, found


@contextmanager
def launching_elsewhere(
    backend: RemoteBackend, whole: Deployment
) -> Iterator[tuple[Launch, Findings]]:
    def launch(chosen: tuple[Worker, ...], last_unit: str | None) -> None:
        options = [*whole._options, *([("last-unit", last_unit)] if last_unit else [])]
        backend.run(attrs.evolve(whole, workers=chosen, options=options))

    with closing(backend):
        backend.check(whole)
        yield launch, Findings()


def _check(
    host: Host, workers: Sequence[Worker], plan_path: Path, patience: float | None, jobs: int | None
) -> Findings:
    """The preflight; in children, so that this process holds no simulator and survives a crash."""
    brief = attrs.evolve(host.settings.patience, server_sec=patience or _FIRST_PATIENCE_SEC)
    settings = attrs.evolve(host.settings, patience=brief)
    if jobs == 1 and (found := _check_here(host, workers, settings)):
        return found
    # The plan has room for as many simulators as start together, but each GPU for its own only.
    room = 1 if any(w.device for w in workers) else sum(not w.after for w in workers) or 1
    room = min(room, jobs or usable_cores())
    waiting, names = groups_of(host.plan, settings), [worker.id for worker in workers]
    running: list[Child] = []
    found = Findings()
    try:
        while waiting or running:
            while waiting and len(running) < room:
                own = attrs.evolve(settings, checkpoints=waiting.pop(0))
                running.append(Child("preflight", plan_path, own, workers=names))
            if host.link.stop.wait(0.01):
                break
            for child in [child for child in running if child.has_ended()]:
                running.remove(child)
                found |= formats.from_data(json.loads(child.news.get("found", "{}")), Findings)
                if death := child.death:
                    log.warning(
                        "the check before the run %s; the workers will find the cause", death
                    )
    finally:
        stop_all(running)
    return found


def _check_here(host: Host, workers: Sequence[Worker], brief: Settings) -> Findings | None:
    """None if this process turns out to be no place for the code."""
    settings, host.settings = host.settings, brief
    try:
        with refusing_faults():
            found = preflight(host, workers)
    except RefractalError:
        if host.give_way():
            return None
        raise
    finally:
        host.disconnect()
        host.settings = settings
    if changed := changed_on_disk(found.loaded, host.plan.root, host.elsewhere):
        host.give_way(f"this process holds an older {listed(set().union(*changed.values()))}")
    return None if host.is_crowded else found
