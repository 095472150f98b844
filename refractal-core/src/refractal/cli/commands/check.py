"""`refractal check`."""

from collections import Counter
from typing import Any

import attrs
import click

from refractal.cli.options import chatter_to_stderr, echo_json, json_option, provider_option
from refractal.cli.views import say
from refractal.testing.checking import BUDGET, check_catalog


@click.command("check", context_settings={"show_default": True})
@click.argument("catalog")
@click.option("--scene", "scenes", metavar="ID", multiple=True, help="Check only this scene.")
@provider_option
@click.option(
    "--budget",
    type=click.IntRange(1, 10_000),
    default=BUDGET,
    help="The number of random sequences; targets and resets grow with it. 1 suits a slow scene.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="For other actions and sequences.")
@click.option("--skip", metavar="RULE", multiple=True, help="Leave out a rule.")
@json_option
@click.pass_context
def command(ctx: click.Context, /, catalog: str, as_json: bool, **options: Any) -> None:
    """Test that each scene's adapter keeps the promises that results rest on. Exits 1 if not."""
    found, coming = [], check_catalog(catalog, plugins=ctx.obj, **options)
    while True:
        with chatter_to_stderr():
            if not (judged := next(coming, None)):
                break
        found.append(judged)
        if not as_json:  # at once, as a slow simulator takes minutes
            say(f"{judged[0]}: {judged[1]}")
    counts = Counter(verdict.status for _, verdict in found)
    if as_json:
        rules = [{"scene": scene, **attrs.asdict(verdict)} for scene, verdict in found]
        echo_json({"passed": not counts["failed"], "rules": rules})
    else:
        tally = ", ".join(f"{counts[each]} {each}" for each in ("passed", "failed", "skipped"))
        say(f"\n{tally}.{' Mend the first failure first.' * (counts['failed'] > 1)}")
    ctx.exit(1 if counts["failed"] else 0)
