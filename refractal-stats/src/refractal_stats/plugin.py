"""What this package adds to Refractal. Every command loads it, so it imports nothing heavy."""

from refractal import Declaration, hookimpl

_COMPARE = "Say whether each checkpoint is better or worse than the baseline."


@hookimpl
def refractal_commands() -> list[Declaration]:
    return [Declaration("compare", "refractal_stats.commands.compare:command", _COMPARE)]


@hookimpl
def refractal_analyses() -> list[Declaration]:
    return [Declaration("compare", "refractal_stats:compare", _COMPARE)]
