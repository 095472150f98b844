"""`refractal compare`."""

import click
from rich.console import Console

import refractal
import refractal_stats


@click.command("compare")
@click.argument("results")
@click.argument("plan_id", required=False)
@click.option("--baseline", metavar="ID", help="Compare against this checkpoint, not the first.")
@refractal.json_option
@click.pass_context
def command(
    context: click.Context, results: str, plan_id: str | None, baseline: str | None, as_json: bool
) -> None:
    """Say whether each checkpoint is better or worse than the baseline.

    RESULTS is the folder that `refractal run` wrote. When it holds several plans, PLAN_ID, or the
    start of it, picks one.

    Exits with 0 when no regression was found, 1 for a regression, 2 when the results cannot
    answer, and 3 when the run is incomplete.
    """
    opened = refractal.open_results(results, plan_id)
    comparison = refractal_stats.compare(opened, baseline=baseline)
    if as_json:
        refractal.echo_json(comparison.to_json())
    else:
        Console().print(comparison)
    context.exit(comparison.exit_code)
