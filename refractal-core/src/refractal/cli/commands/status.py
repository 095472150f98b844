"""`refractal status`."""

import click

from refractal.cli.options import echo_json, json_option
from refractal.cli.running import conclude
from refractal.cli.views import show_status
from refractal.results.status import read_status


@click.command("status")
@click.argument("results")
@click.argument("plan_id", required=False)
@json_option
def command(results: str, plan_id: str | None, as_json: bool) -> None:
    """Show what a run has done, what is left, and what errored."""
    status = read_status(results, plan_id)
    if as_json:
        echo_json(status.to_json())
    else:
        show_status(status)
        conclude(status)
