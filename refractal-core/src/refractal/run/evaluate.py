"""`refractal eval`: build, plan, run and analyse in one go."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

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
    plugins: Plugins | None = None,
    **options: Any,
) -> Evaluation:
    """`build_catalog`, `make_plan` for `hardware`, `run_plan` with the other `options`, and every
    installed analysis."""
    plugins = plugins or Plugins()
    plan, status = run_catalog(folder, results, plugins=plugins, **options)
    return Evaluation(plan=plan, status=status, findings=analyse(status, plugins))


def run_catalog(
    folder: str | Path,
    results: str | Path | None,
    *,
    plugins: Plugins,
    hardware: str | None = None,
    on_plan: Callable[[Plan], None] | None = None,
    **options: Any,
) -> tuple[Plan, Status]:
    build_catalog(folder, providers=options.get("providers"), plugins=plugins)
    plan = make_plan(folder, hardware=hardware, plugins=plugins)
    if on_plan:
        on_plan(plan)
    return plan, run_plan(plan, results, plugins=plugins, **options)


def analyse(status: Status, plugins: Plugins) -> dict[str, Finding]:
    finished = status.decided or (
        all(tally.done for tally in status.checkpoints.values()) and not status.total.left
    )
    names = plugins.declared("analyses") if finished else ()
    return {name: plugins.load("analyses", name)(open_results(status.location)) for name in names}
