"""`refractal init`."""

import shlex

import click

from refractal.catalog.authoring import init_catalog
from refractal.cli.options import pairs_option
from refractal.plugins import Plugins


@click.command("init")
@click.argument("folder", metavar="DIR")
@click.option("--template", default="starter", show_default=True, help="Which catalog to write.")
@pairs_option("--set", "options", metavar="NAME=VALUE", help="An option of the template.")
@click.pass_obj
def command(plugins: Plugins, folder: str, template: str, options: dict[str, str]) -> None:
    """Write a catalog that runs. No file is overwritten."""
    init_catalog(folder, template, options=options, plugins=plugins)
    click.echo(
        f"Wrote the {template} catalog to {folder}.\nNext: refractal eval {shlex.quote(folder)}"
    )
