"""Arguments and options that several commands take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def question(command: F) -> F:
    """RESULTS, PLAN_ID and the keyword arguments of `refractal_stats.compare`."""
    options = (
        click.argument("results"),
        click.argument("plan_id", required=False),
        click.option("--baseline", metavar="ID", help="The checkpoint to compare the others with."),
        click.option(
            "--margin",
            type=float,
            metavar="M",
            help="Pass only a candidate that is shown to lose less than M; 0.05 is 5 points.",
        ),
        click.option(
            "--gate",
            type=click.Choice(["overall", "any"]),
            default="overall",
            show_default=True,
            help="With any, each task and perturbation level decides too.",
        ),
        click.option(
            "--dichotomy",
            type=click.Choice(["majority", "any", "all"]),
            default="majority",
            show_default=True,
            help="Which of its episodes must succeed for McNemar's test to pass a scenario.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command
