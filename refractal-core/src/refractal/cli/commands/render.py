"""`refractal render`."""

from pathlib import Path
from typing import Any

import click

from refractal import formats
from refractal.builtin.backends.containers import HEADING
from refractal.cli.options import catalog_option, worker_options
from refractal.cli.views import say
from refractal.errors import RefractalError
from refractal.run.runner import render_plan


@click.command("render")
@click.argument("plan", metavar="PLAN")
@click.option("--backend", required=True, help="compose or k8s.")
@click.option(
    "-o", "--output", metavar="FILE", help="- is stdout.  [default: compose.yaml or k8s.yaml]"
)
@click.option("--results", metavar="RESULTS", help="Results folder, in place of results_uri.")
@click.option(
    "--no-upload",
    "upload",
    flag_value=False,
    default=True,
    help="Only write the file, which then cannot run yet.",
)
@catalog_option
@worker_options
@click.pass_context
def command(ctx: click.Context, /, output: str | None, **options: Any) -> None:
    """Write the file that runs a plan in containers, and put the plan where they will find it."""
    backend = ctx.obj.load("backends", options["backend"])
    path = Path(output or getattr(backend, "file_name", None) or "-")
    if path.is_file() and not path.read_bytes().startswith(HEADING.encode()):
        raise RefractalError(f"{path}: not written by this command; name another file with -o")
    text = render_plan(plugins=ctx.obj, **options)
    if output == "-":
        click.echo(text, nl=False)
    else:
        formats.write_file(path, text.encode())
        say(f"Wrote {path}")
