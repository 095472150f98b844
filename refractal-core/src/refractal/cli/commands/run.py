"""`refractal run`."""

import shlex
from typing import Any

import click

from refractal.cli.options import catalog_option, echo_json, run_options
from refractal.cli.running import attended, conclude
from refractal.cli.views import say, show_status
from refractal.run.runner import run_plan


@click.command("run")
@click.argument("plan", metavar="PLAN")
@click.option("--worker", "workers", metavar="ID", multiple=True, help="Run only this worker.")
@click.option("--device", help="The GPU for the workers that have one, in place of the plan's.")
@click.option("--choice", "choices", metavar="JSON", multiple=True, hidden=True)
@click.option("--last-unit", metavar="UNIT", hidden=True)
@catalog_option
@run_options
@click.pass_context
def command(
    ctx: click.Context, /, plan: str, output: str | None, as_json: bool, **options: Any
) -> None:
    """Run the episodes of a plan that have no result yet. PLAN is a file, or RESULTS/PLAN_ID.

    Ctrl-C publishes the finished episodes and stops; the same command resumes.
    """
    with attended() as (on_progress, stop):
        status = run_plan(
            plan, output, on_progress=on_progress, stop=stop, plugins=ctx.obj, **options
        )
    if as_json:
        echo_json(status.to_json())
    else:
        show_status(status)
    if status.complete and not (as_json or options["workers"]):
        say(f"Next: refractal compare {shlex.quote(status.location)}")
    ctx.exit(conclude(status))
