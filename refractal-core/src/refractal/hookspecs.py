"""Every hook. A plugin is a module named in the `refractal` entry-point group.

Hooks that return declarations are called once, when plugins load, and the lists of all plugins
are joined. Two plugins that claim one name are an error. These hooks import no simulator.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

from refractal.declarations import Declaration

if TYPE_CHECKING:
    import polars as pl

hookspec = pluggy.HookspecMarker("refractal")
hookimpl = pluggy.HookimplMarker("refractal")


# What a catalog can name


@hookspec
def refractal_engines() -> Iterable[Declaration]:
    """Values of `scenes[].engine`. The target is the default `Adapter` or `BatchAdapter` class."""


@hookspec
def refractal_providers() -> Iterable[Declaration]:
    """Kinds of `external.provider` that are no adapter. The target is `f(provider, ref, params)`.

    It gets the imported object, and returns an `Adapter` around it, or None for another kind.
    """


@hookspec
def refractal_prepare_provider(provider: str) -> None:
    """Called with a provider's import string before it is imported, each time a scene opens.

    Every plugin is called. A `RefractalError` refuses the scene.
    """


@hookspec
def refractal_generators() -> Iterable[Declaration]:
    """Scenario generators, `f(params, seed) -> rows`. A catalog names one by its target."""


@hookspec
def refractal_predicates() -> Iterable[Declaration]:
    """Predicates for tasks and phases. A catalog names one by its target."""


@hookspec
def refractal_extractors() -> Iterable[Declaration]:
    """Metric extractors. A catalog names one by its target."""


@hookspec
def refractal_effects() -> Iterable[Declaration]:
    """Values of `perturbations[].type`. The target is an `Effect` class, which `plan` imports."""


# Running


@hookspec
def refractal_backends() -> Iterable[Declaration]:
    """Values of `run --backend`. The target is a `RemoteBackend`, or `f(job)` for this machine."""


@hookspec
def refractal_protocols() -> Iterable[Declaration]:
    """Wire protocols, named in `--server ID=NAME+ws://…`. The target is a `Session` class."""


@hookspec
def refractal_stopping_rules() -> Iterable[Declaration]:
    """Rules for `run --until-decided`. The target is a class, made as `Cls(margin=…)`.

    After each round, `decide(results, units)` gets the ids of the complete units in the plan's
    order. It returns None to go on, or JSON data with a sentence under "summary" to stop.
    """


@hookspec
def refractal_episodes_finished(plan_id: str, episodes: "pl.DataFrame") -> None:
    """Observe attempts just after they are published, in the process that ran them.

    Every plugin is called. An exception is reported and does not stop the run.
    """


@hookspec
def refractal_analyses() -> Iterable[Declaration]:
    """What `eval` and `demo` do with a run. The target is `f(results) -> Finding`."""


# The command line


@hookspec
def refractal_templates() -> Iterable[Declaration]:
    """Values of `init --template`. The target is `f(folder, **options)`, which writes a catalog.

    `options` has the text given with `--set`, for the names in the declaration's `arguments`.
    """


@hookspec
def refractal_commands() -> Iterable[Declaration]:
    """Subcommands. The target is a `click.Command`, and the summary is its line in `--help`."""
