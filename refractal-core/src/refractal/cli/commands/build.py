"""`refractal build`."""

import json

import attrs
import click

from refractal.build.builder import build_catalog
from refractal.cli.options import chatter_to_stderr, echo_json, json_option, provider_option
from refractal.cli.views import counted, say
from refractal.plugins import Plugins


@click.command("build")
@click.argument("catalog")
@click.option("--measure", is_flag=True, help="Time each scene and propose its resource_shape.")
@provider_option
@json_option
@click.pass_obj
def command(
    plugins: Plugins, catalog: str, measure: bool, providers: dict[str, str], as_json: bool
) -> None:
    """Probe the scenes, apply the filters, digest the weights, and write build.lock."""
    with chatter_to_stderr():
        build = build_catalog(catalog, measure=measure, providers=providers, plugins=plugins)
    if as_json:
        echo_json(attrs.asdict(build))
        return
    for name, scene_hash in build.scene_hashes.items():
        say(f"scene {name}: {scene_hash[:12]}")
    for name, count in build.scenarios.items():
        dropped = (
            f", after its filter dropped {build.dropped[name]:,}" if name in build.dropped else ""
        )
        say(f"set {name}: {counted(count, 'scenario')}{dropped}")
    for name, weights in build.weights.items():
        say(f"checkpoint {name}: {weights[:19] if weights else 'no weights found'}")
    say(f"Wrote {build.lock_path}")
    for name, shape in build.measured.items():
        lines = [
            f"{key}: {json.dumps(v)}" for key, v in attrs.asdict(shape).items() if v is not None
        ]
        say(f"\n# Measured for scene {name}.")
        say("    resource_shape:\n      - " + "\n        ".join(lines))
