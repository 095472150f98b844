"""`refractal plugins`."""

import attrs
import click

from refractal.cli.options import echo_json, json_option
from refractal.plugins import Plugins


@click.command("plugins")
@json_option
@click.pass_obj
def command(plugins: Plugins, as_json: bool) -> None:
    """List the installed plugins, their versions, and what each provides."""
    if as_json:
        echo_json([attrs.asdict(plugin) for plugin in plugins.all])
        return
    for plugin in plugins.all:
        click.secho(f"{plugin} {plugin.version}", bold=True)
        if plugin.error:
            click.echo(f"  failed to load: {plugin.error}")
        for kind, declarations in plugin.provides.items():
            # A catalog names these three kinds by import string.
            by_target = kind in ("generators", "predicates", "extractors")
            click.echo(
                f"  {kind}: {', '.join(d.target if by_target else d.name for d in declarations)}"
            )
