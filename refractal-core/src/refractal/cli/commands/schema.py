"""`refractal schema`."""

from pathlib import Path

import click

from refractal.catalog.authoring import SCHEMA_FOLDER, write_schemas


@click.command("schema")
@click.argument("catalog", type=click.Path(exists=True, file_okay=False, path_type=Path))
def command(catalog: Path) -> None:
    """Write the five files' JSON Schemas to CATALOG/.schemas, for completion in editors."""
    write_schemas(catalog / SCHEMA_FOLDER)
    click.echo(
        f"Wrote {catalog / SCHEMA_FOLDER}. Start each file with a line such as:\n"
        f"# yaml-language-server: $schema={SCHEMA_FOLDER}/scenes.json"
    )
