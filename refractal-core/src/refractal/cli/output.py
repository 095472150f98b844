"""Printing that all commands share."""

import json
import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

import click

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout."
)


def echo_json(data: Any) -> None:
    """Print a command's `--json` answer."""
    click.echo(json.dumps(data, indent=2, allow_nan=False))


def chatter_to_stderr() -> AbstractContextManager[Any]:
    """Keep what simulators and users' modules print out of a command's answer."""
    return redirect_stdout(sys.stderr)
