"""`refractal eval`: build, plan, run and analyse in one go."""

import threading
from collections.abc import Callable
from pathlib import Path

import attrs

from refractal.build.builder import build_catalog
from refractal.declarations import Finding
from refractal.plan.model import Plan
from refractal.plan.planner import make_plan
from refractal.plugins import Plugins
from refractal.results.folder import open_results
from refractal.results.status import Status
from refractal.run.runner import run_plan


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
    hardware: str | None = None,
    backend: str = "local",
    jobs: int | None = None,
    allow_changes: bool = False,
    on_plan: Callable[[Plan], None] | None = None,
    on_progress: Callable[[Status], None] | None = None,
    stop: threading.Event | None = None,
    plugins: Plugins | None = None,
) -> Evaluation:
    """`build_catalog`, `make_plan`, `run_plan`, and then every installed analysis."""
    plugins = plugins or Plugins()
    build_catalog(folder, plugins=plugins)
    plan = make_plan(folder, hardware=hardware, plugins=plugins)
    if on_plan:
        on_plan(plan)
    status = run_plan(
        plan,
        results,
        backend=backend,
        jobs=jobs,
        allow_changes=allow_changes,
        on_progress=on_progress,
        stop=stop,
        plugins=plugins,
    )
    names = plugins.declared("analyses") if status.total.done and not status.total.left else ()
    findings = {
        name: plugins.load("analyses", name)(open_results(status.location)) for name in names
    }
    return Evaluation(plan=plan, status=status, findings=findings)
