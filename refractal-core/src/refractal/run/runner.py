"""`refractal run`: prepare the results, have a backend play the work, and gather the rows."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any

import attrs

from refractal.api.hooks import Finding
from refractal.build.builder import build_catalog
from refractal.errors import RefractalError
from refractal.plan.model import Plan
from refractal.plan.planner import make_plan
from refractal.plan.work import Work
from refractal.plugins import Plugins
from refractal.results.bucket import Bucket, expect_outages
from refractal.results.folder import open_results
from refractal.results.status import Status, left_of, reporting, status_of
from refractal.run.backends import Remote, load_backend
from refractal.run.preparing import Run, make_run, prepare, prepare_rendered
from refractal.run.rounds import UntilDecided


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
    `request_timeout`, `server_patience`, `hang_timeout`, `keep_actions`, `allow_changes` and
    `choices`.

    Setting `stop` ends the run after publishing the finished episodes, and a run that cannot go on
    sets it. With `workers` or `choices`, the status is of those episodes alone.
    """
    plugins, stop = plugins or Plugins(), stop or threading.Event()
    target = load_backend(plugins, backend, backend_options, images)
    if margin is not None and not until_decided:
        raise RefractalError(
            "--margin needs --until-decided here; `refractal compare` takes it too"
        )
    if (workers or options.get("choices")) and (until_decided or reuse):
        raise RefractalError(
            "--until-decided and --reuse are for a whole plan, not for --worker or --choice"
        )
    if last_unit and not workers:
        raise RefractalError("--last-unit is for one worker's part of a round; add --worker")
    if workers:
        expect_outages()
    options |= {"workers": workers, "last_unit": last_unit}
    run = make_run(plan, results, plugins, stop, isinstance(target, Remote), True, **options)
    rounds = UntilDecided(run, margin) if until_decided else None
    if run.is_part and not run.work.is_chosen and run.results.stopping:
        raise RefractalError(
            f"the results in {run.store} were run until decided, and one worker cannot end that;"
            " run the whole plan, with or without --until-decided"
        )
    with closing(target):
        reuse = [reuse] if isinstance(reuse, str | Path) else reuse
        resumption, plays = prepare(run, target.check, reuse, until_decided)

        def play(work: Work) -> None:
            if plays and not stop.is_set() and (left := left_of(work, run.results)).workers:
                target.play(left)

        with _following(run, on_progress):
            if rounds:
                rounds.run(play)
            else:
                if not run.is_part:
                    run.results.record_stopping(None)  # the whole plan is a fixed design again
                play(run.work)
    resumption.conclude()
    return _gather(run, on_progress)


def _following(run: Run, report: Callable[[Status], None] | None) -> AbstractContextManager[None]:
    # Following means listing every part, which a thousand workers must not do to one bucket.
    if not report or (run.is_part and isinstance(run.store, Bucket)):
        return nullcontext()
    return reporting(run.results, report)


def _gather(run: Run, report: Callable[[Status], None] | None) -> Status:
    status = status_of(run.results)
    if not run.is_part and (status.decided or not status.total.left):
        run.results.gather()
    if report:
        report(status)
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
    if not (isinstance(target, Remote) and target.backend.file_name):
        raise RefractalError(f"the backend {backend} has no file to render; try compose or k8s")
    run = make_run(plan, results, plugins, threading.Event(), True, upload, **options)
    text = target.backend.render(target.deployment(run))
    if upload:
        prepare_rendered(run)
    return text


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
