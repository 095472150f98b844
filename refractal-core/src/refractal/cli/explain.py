"""`refractal explain`."""

import attrs
import click

from refractal.cli.output import echo_json, json_option
from refractal.cli.views import counted, say
from refractal.plan.explain import explain_plans
from refractal.run.archive import open_plan


@click.command("explain")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@json_option
def command(first: str, second: str, as_json: bool) -> None:
    """Show which fields make two plans differ. Each is a plan file, or a plan's results folder."""
    explanation = explain_plans(open_plan(first), open_plan(second))
    if as_json:
        echo_json(attrs.asdict(explanation))
        return
    a, b = explanation.plan_ids
    say(
        f"Both are plan {a[:12]}: the same experiment."
        if a == b
        else f"Plan {a[:12]} -> {b[:12]}, because of:"
    )
    for change in explanation.identity:
        say(f"  {change}")
    if explanation.other:
        say("These differ too, and move no id:")
    for change in explanation.other:
        say(f"  {change}")
    say(f"They share {counted(explanation.shared_episodes, 'episode')}.")
