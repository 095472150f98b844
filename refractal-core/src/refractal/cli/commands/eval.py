"""`refractal eval`."""

from typing import Any

import click

from refractal.cli.options import chatter_to_stderr, echo_json, run_options
from refractal.cli.running import attended, conclude
from refractal.cli.views import console, plan_headline, say, show_status
from refractal.run.runner import analyse, run_catalog


@click.command("eval")
@click.argument("catalog")
@click.option("--hardware", metavar="ID", help="The profile to plan for, if there are several.")
@run_options
@click.pass_context
def command(
    ctx: click.Context, /, catalog: str, output: str | None, as_json: bool, **options: Any
) -> None:
    """Build, plan and run a catalog, then compare and write a report. It resumes like run."""
    with attended() as (on_progress, stop):
        _, status = run_catalog(
            catalog,
            output,
            on_plan=lambda plan: say(plan_headline(plan), stderr=True),
            on_progress=on_progress,
            stop=stop,
            plugins=ctx.obj,
            **options,
        )
    # Outside `attended`, which would hold back Ctrl-C and SIGTERM while a report is filmed.
    with chatter_to_stderr():
        findings = analyse(status, ctx.obj, options["margin"])
    if not as_json and (status.errors or not findings):
        show_status(status)
    else:
        say(f"Results: {status.location}\n", stderr=True)
    code = conclude(status)
    if as_json:
        # The comparison's keys stand at the top, so that this reads like `compare --json`.
        answers = {name: finding.to_json() for name, finding in findings.items()}
        echo_json({**answers.pop("compare", {}), "status": status.to_json(), "analyses": answers})
    else:
        # The comparison comes last, so that the output ends on the verdict.
        for index, name in enumerate(sorted(findings, key=lambda name: name == "compare")):
            if index:
                say("")
            console().print(findings[name], crop=False)
    if not ctx.obj.declared("analyses"):
        say("No verdict: the refractal-stats plugin is not installed.", stderr=True)
        code = code or 2
    ctx.exit(max([code, *(finding.exit_code for finding in findings.values())]))
