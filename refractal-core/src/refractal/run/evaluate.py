"""`refractal eval`: build, plan, run and analyse in one go."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from refractal.build.builder import build_catalog
from refractal.declarations import Finding
from refractal.errors import RefractalError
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
