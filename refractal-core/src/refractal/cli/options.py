"""The options that `run`, `eval` and `demo` share. Their names are `run_plan`'s keywords."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from refractal.cli.output import json_option

F = TypeVar("F", bound=Callable[..., Any])

_SECONDS: dict[str, Any] = {"type": click.FloatRange(0, 1e6, min_open=True), "metavar": "SEC"}


def by_id(_ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name, _, value in (text.partition("=") for text in given):
        # The value is not shown, as a mistyped URL may hold a secret.
        if not (name and value) or "://" in name:
            raise click.BadParameter(f"write it as {option.metavar}")
        if pairs.setdefault(name, value) != value:
            raise click.BadParameter(f"{name} is given twice")
    return pairs


provider_option = click.option(
    "--provider",
    "providers",
    metavar="SCENE=IMPORT",
    multiple=True,
    callback=by_id,
    help="A subclass, such as one with primitives, to use for an external scene's provider.",
)

_OPTIONS = (
    click.option(
        "-o", "--output", metavar="RESULTS", help="Results folder, in place of results_uri."
    ),
    click.option("--backend", default="local", show_default=True, help="Where workers run."),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(min=1),
        help="The most workers at once; 1 runs them in turn in this process.",
    ),
    click.option(
        "--server",
        "servers",
        metavar="ID=URL",
        multiple=True,
        callback=by_id,
        help="Where a checkpoint is served: ws://, wss:// or openpi+ws://.",
    ),
    provider_option,
    click.option(
        "--request-timeout",
        default=120,
        show_default=True,
        help="How long a server may take over one request.",
        **_SECONDS,
    ),
    click.option(
        "--server-patience",
        help="How long to wait for a server that is down.  [default: 5 at the start, then 60]",
        **_SECONDS,
    ),
    click.option(
        "--hang-timeout",
        default=600,
        show_default=True,
        help="How long a worker may go without a step before it is replaced.",
        **_SECONDS,
    ),
    click.option("--until-decided", is_flag=True, help="Run in rounds, and stop once it is clear."),
    click.option(
        "--margin",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        help="With --until-decided, a loss to tolerate, as a fraction: 0.05 is 5 points.",
    ),
    click.option(
        "--reuse",
        metavar="RESULTS",
        multiple=True,
        help="Take over the episodes there that this plan has too.",
    ),
    click.option(
        "--no-actions",
        "keep_actions",
        flag_value=False,
        default=True,
        help="Store no actions; the episodes then cannot be replayed.",
    ),
    click.option(
        "--allow-changes",
        is_flag=True,
        help="Resume or reuse although metrics or package versions differ.",
    ),
    json_option,
)


def run_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
