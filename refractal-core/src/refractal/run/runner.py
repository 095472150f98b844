"""`refractal run`: check, hand the workers to a backend, and gather what they publish."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import attrs

from refractal.api.hooks import Finding
from refractal.build.builder import build_catalog
from refractal.errors import RefractalError
from refractal.hashing import canonical
from refractal.plan.model import Plan
from refractal.plan.planner import make_plan
from refractal.plugins import Plugins
from refractal.results.archive import archive, manifest_of
from refractal.results.bucket import Bucket, expect_outages
from refractal.results.conditions import (
    Conditions,
    observe_conditions,
    record_conditions,
    refuse_changed_conditions,
    with_renderers,
)
from refractal.results.folder import WritableResults, open_results
from refractal.results.share import Share, unfinished
from refractal.results.status import Status, reporting, status_of
from refractal.run.deployment import RemoteBackend
from refractal.run.job import Job
from refractal.run.launching import Launch, launching_elsewhere, launching_here, load_backend
from refractal.run.request import Request, make_request
from refractal.run.resuming import Resumption
from refractal.run.reuse import Reused, reusable
from refractal.run.rounds import Rounds
from refractal.worker.process import Host
from refractal.worker.settings import Findings, Link

log = logging.getLogger(__name__)


def run_plan(
    plan: Plan | str | Path,
    results: str | Path | None = None,
    *,
    backend: str = "local",
    backend_options: Mapping[str, str] = {},
    images: Mapping[str, str] = {},
    workers: Sequence[str] = (),
    last_unit: str | None = None,
    until_decided: bool = False,
    margin: float | None = None,
    reuse: Sequence[str | Path] = (),
    on_progress: Callable[[Status], None] | None = None,
    stop: threading.Event | None = None,
    plugins: Plugins | None = None,
    **options: Any,
) -> Status:
    """Run a plan, or what is left of it, into `results` or else its `results_uri`.

    The keywords are the options of `refractal run`. Beside those named, they are `catalog`, `jobs`,
    `servers` (URLs by checkpoint), `providers` (import strings by scene), `device`,
    `request_timeout`, `server_patience`, `hang_timeout`, `keep_actions` and `allow_changes`.

    Setting `stop` ends the run after publishing the finished episodes, and a run that cannot go on
    sets it. With `workers`, the status is of their episodes alone.
    """
    plugins, stop = plugins or Plugins(), stop or threading.Event()
    target = load_backend(plugins, backend, backend_options, images)
    if margin is not None and not until_decided:
        raise RefractalError(
            "--margin needs --until-decided here; `refractal compare` takes it too"
        )
    if workers and (until_decided or reuse):
        raise RefractalError("--until-decided and --reuse are for a whole plan, not for --worker")
    if last_unit and not workers:
        raise RefractalError("--last-unit is for one worker's part of a round; add --worker")
    if workers:
        expect_outages()
    request = make_request(plan, results, plugins, True, workers=workers, **options)
    plan, store, is_remote = request.plan, request.store, isinstance(target, RemoteBackend)
    folder = WritableResults(store, manifest_of(plan))
    folder = Share(store, plan, request.workers, last_unit) if workers else folder
    if workers and not last_unit and folder.stopping:
        raise RefractalError(
            f"the results in {store} were run until decided, and one worker cannot end that; run"
            " the whole plan, with or without --until-decided"
        )
    conditions = _conditions(request, folder, plugins, is_remote)
    resumption = Resumption(request, is_part=bool(workers), is_remote=is_remote)
    rounds = Rounds(plan, folder, margin, plugins) if until_decided else None
    before = status_of(folder)
    reuse = [reuse] if isinstance(reuse, str | Path) else reuse

    def find_reused() -> Reused | None:
        compared = None if request.allow_changes else conditions
        return reusable(request, folder, reuse, compared) if reuse else None

    reused = find_reused()
    resumption.likenesses |= reused.likenesses if reused else {}
    to_run = before.total.planned - before.total.done - (len(reused.rows) if reused else 0)
    to_run = 0 if rounds and before.decided else to_run
    if not (to_run or is_remote):
        resumption.ask_servers(reused, plugins)
    # Only its answers can show whether a checkpoint with no pinned weights is still the same.
    unpinned = folder.manifest.unpinned
    is_unsure = not is_remote and any(map(request.is_loaded, unpinned))
    plays = bool(to_run or resumption.stale or is_unsure)
    request.verify_weights(of_loaded=is_remote or not plays)
    with ExitStack() as stack:
        known = Findings(likenesses=resumption.likenesses)
        launching = _launching(target, request, conditions, known, images, stop, plugins)
        # A remote backend may have servers to remove, left by a run that was interrupted.
        launch, found = stack.enter_context(launching) if plays or is_remote else (None, known)
        conditions = with_renderers(conditions, found.renderers.values())
        # A worker checks before any row too, and as late as can be.
        if not request.allow_changes and (workers or folder.has_attempts()):
            refuse_changed_conditions(store, conditions)
        resumption.set_aside(resumption.stale)
        reused = find_reused() if resumption.stale or found.renderers else reused
        record_conditions(store, conditions)
        archive(store, plan, lambda name: is_remote and request.is_loaded(name), plays=not reused)
        if reused:
            resumption.take_over(reused)
        if resumption.note(found) or resumption.stale:
            rounds, before = rounds and Rounds(plan, folder, margin, plugins), status_of(folder)
        if rounds and not (folder.stopping or before.total.left):
            log.info("The whole plan has been run, so there is nothing to stop early.")
            rounds = None
        if before.total.done and (unknown := resumption.unrecognised(found)):
            log.warning(
                "earlier episodes stand, though nothing pins the weights of %s", ", ".join(unknown)
            )
        # Following means listing every part, which a thousand workers must not do to one bucket.
        if on_progress and not (workers and isinstance(store, Bucket)):
            stack.enter_context(reporting(folder, on_progress))

        def run_round(last: str | None) -> None:
            if not (launch and plays) or stop.is_set():
                return
            if left := unfinished(request.plan, request.workers, folder, last):
                launch(left, last)

        if rounds:
            rounds.run(run_round)
        else:
            if not workers:
                folder.record_stopping(None)  # the whole plan is a fixed design again
            run_round(last_unit)
    resumption.conclude()
    status = status_of(folder)
    if not workers and (status.decided or not status.total.left):
        folder.gather()
    if on_progress:
        on_progress(status)
    return status


def render_plan(
    plan: Plan | str | Path,
    results: str | Path | None = None,
    *,
    backend: str,
    backend_options: Mapping[str, str] = {},
    images: Mapping[str, str] = {},
    upload: bool = True,
    plugins: Plugins | None = None,
    **options: Any,
) -> str:
    """The file that runs a plan on `backend`, with the options of `run_plan` that workers take.

    With `upload`, the plan and its catalog are put with the results, where that file expects them.
    """
    plugins = plugins or Plugins()
    target = load_backend(plugins, backend, backend_options, images)
    if not (isinstance(target, RemoteBackend) and target.file_name):
        raise RefractalError(f"the backend {backend} has no file to render; try compose or k8s")
    request = make_request(plan, results, plugins, upload, **options)
    text = target.render(request.deployment(images, threading.Event()))
    if upload:
        folder = WritableResults(request.store, manifest_of(request.plan))
        conditions = _conditions(request, folder, plugins, is_remote=True)
        request.verify_weights(of_loaded=True)
        record_conditions(request.store, conditions)
        archive(request.store, request.plan, request.is_loaded)
    return text


def _conditions(
    request: Request, folder: WritableResults, plugins: Plugins, is_remote: bool
) -> Conditions:
    """Those of this run, if the results so far can be added to."""
    here = () if is_remote else request.workers
    conditions = observe_conditions(request.plan, here, plugins, request.settings.providers)
    if not request.allow_changes and folder.has_attempts():
        refuse_changed_conditions(request.store, conditions)
    return conditions


def _launching(
    target: RemoteBackend | Callable[[Job], None],
    request: Request,
    conditions: Conditions,
    known: Findings,
    images: Mapping[str, str],
    stop: threading.Event,
    plugins: Plugins,
) -> AbstractContextManager[tuple[Launch, Findings]]:
    if isinstance(target, RemoteBackend):
        return launching_elsewhere(target, request.deployment(images, stop))
    settings = attrs.evolve(request.settings, versions=canonical(conditions.versions), found=known)
    host = Host(request.plan, plugins, settings, Link(stop))
    return launching_here(
        target, host, request.workers, request.store, request.jobs, request.server_patience
    )


@attrs.frozen(kw_only=True)
class Evaluation:
    """`findings` is by the name of the analysis, and empty while episodes are left to run."""

    plan: Plan
    status: Status
    findings: dict[str, Finding]


def evaluate(
    folder: str | Path,
    results: str | Path | None = None,
    *,
    plugins: Plugins | None = None,
    **options: Any,
) -> Evaluation:
    """`build_catalog`, `make_plan` for `hardware`, `run_plan` with the other `options`, and every
    installed analysis. A `margin` goes to the analyses, and with `until_decided` to the run too."""
    plugins = plugins or Plugins()
    plan, status = run_catalog(folder, results, plugins=plugins, **options)
    findings = analyse(status, plugins, options.get("margin"))
    return Evaluation(plan=plan, status=status, findings=findings)


def run_catalog(
    folder: str | Path,
    results: str | Path | None,
    *,
    plugins: Plugins,
    hardware: str | None = None,
    on_plan: Callable[[Plan], None] | None = None,
    margin: float | None = None,
    **options: Any,
) -> tuple[Plan, Status]:
    if margin is not None and not 0 < margin < 1:
        raise RefractalError(
            f"the margin is a fraction between 0 and 1, not {margin:g}; 5 points is 0.05"
        )
    build_catalog(folder, providers=options.get("providers"), plugins=plugins)
    plan = make_plan(folder, hardware=hardware, plugins=plugins)
    if on_plan:
        on_plan(plan)
    margin = margin if options.get("until_decided") else None
    return plan, run_plan(plan, results, margin=margin, plugins=plugins, **options)


def analyse(status: Status, plugins: Plugins, margin: float | None) -> dict[str, Finding]:
    finished = status.decided or (
        all(tally.done for tally in status.checkpoints.values()) and not status.total.left
    )
    findings = {}
    for name, declared in plugins.declared("analyses").items() if finished else ():
        options = {"margin": margin} if margin and "margin" in (declared.arguments or ()) else {}
        findings[name] = plugins.load("analyses", name)(open_results(status.location), **options)
    return findings
