"""`refractal explain`."""

import attrs
import click

from refractal.cli.options import echo_json, json_option
from refractal.cli.views import counted, say
from refractal.errors import RefractalError
from refractal.plan.explain import explain_plans
from refractal.plan.model import Plan
from refractal.plan.planfile import load_plan
from refractal.results.folder import open_results
from refractal.results.manifest import PLAN
from refractal.results.store import Directory, open_store


@click.command("explain")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@json_option
def command(first: str, second: str, as_json: bool) -> None:
    """Show which fields make two plans differ. Each is a plan file, or a plan's results folder."""
    explanation = explain_plans(_as_written(first), _as_written(second))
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


def _as_written(source: str) -> Plan:
    store = open_store(source)
    if isinstance(store, Directory) and not store.root.is_dir():
        return load_plan(source)
    if plan := open_results(str(store.parent if store.name == PLAN else store)).plan:
        return plan
    raise RefractalError(f"{source}: these results were imported, and have no plan")
