"""`refractal init`."""

import shlex

import click

from refractal.plugins import Plugins
from refractal.templates import init_catalog


@click.command("init")
@click.argument("folder", metavar="DIR")
@click.option("--template", default="starter", show_default=True, help="Which catalog to write.")
@click.pass_obj
def command(plugins: Plugins, folder: str, template: str) -> None:
    """Write a catalog that runs. No file is overwritten."""
    init_catalog(folder, template, plugins=plugins)
    click.echo(
        f"Wrote the {template} catalog to {folder}.\nNext: refractal eval {shlex.quote(folder)}"
    )
