"""`refractal run`."""

import shlex
from typing import Any

import click

from refractal.cli.options import run_options
from refractal.cli.output import echo_json
from refractal.cli.running import attended, conclude
from refractal.cli.views import say, show_status
from refractal.plan.planfile import load_plan
from refractal.run.history import has_finished
from refractal.run.hosting import choose_workers
from refractal.run.runner import run_plan


@click.command("run")
@click.argument("plan_file", metavar="PLAN")
@click.option("--worker", "workers", metavar="ID", multiple=True, help="Run only this worker.")
@click.option("--catalog", metavar="DIR", help="Where the catalog is, if it or the plan has moved.")
@run_options
@click.pass_context
def command(
    ctx: click.Context,
    /,
    plan_file: str,
    workers: tuple[str, ...],
    catalog: str | None,
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run the episodes of a plan that have no result yet.

    Ctrl-C publishes the finished episodes and stops; the same command resumes.
    """
    plan = load_plan(plan_file, catalog=catalog)
    with attended() as (on_progress, stop):
        status = run_plan(
            plan,
            output,
            workers=workers,
            on_progress=on_progress,
            stop=stop,
            plugins=ctx.obj,
            **options,
        )
    if as_json:
        echo_json(status.to_json())
    else:
        show_status(status)
    if status.complete and not as_json:
        say(f"Next: refractal compare {shlex.quote(status.location)}")
    chosen = choose_workers(plan, workers)
    ctx.exit(
        0
        if workers and has_finished(plan, chosen, status.location)
        else conclude(status, stop.is_set())
    )
