"""Core's own plugin: the built-ins use the same hooks as any other."""

from refractal.declarations import Declaration
from refractal.hookspecs import hookimpl

_COMMANDS = {
    "init": "Write a catalog that runs.",
    "build": "Probe a catalog's scenes and write its lock.",
    "plan": "Expand a catalog into episodes and workers.",
    "run": "Run a plan, or resume it.",
    "eval": "Build, plan, run and compare a catalog.",
    "demo": "Write the starter catalog and evaluate it.",
    "status": "Show what a run has done, and what is left.",
    "explain": "Show which fields make two plans differ.",
    "plugins": "List the installed plugins and what they provide.",
    "schema": "Write the JSON Schemas that editors use.",
}


@hookimpl
def refractal_generators() -> list[Declaration]:
    return [
        Declaration(name, f"refractal.generators:{name}", summary)
        for name, summary in (
            ("linspace_grid", "Every combination of the parameters' values."),
            ("latin_hypercube", "Joint random rows that cover every parameter evenly."),
        )
    ]


@hookimpl
def refractal_predicates() -> list[Declaration]:
    return [
        Declaration(
            name,
            f"refractal.predicates:{name}",
            summary,
            arguments=(*required, *optional, "for_steps"),
            required=required,
        )
        for name, summary, required, optional in (
            ("from_benchmark", "The scene's provider reports success.", (), ()),
            ("never", "Never holds, so the episode uses its whole budget.", (), ()),
            (
                "body_near",
                "A body is within a distance of another, or of a point.",
                ("body", "within"),
                ("target", "position"),
            ),
            ("body_above", "A body is above a height.", ("body", "height"), ()),
        )
    ]


@hookimpl
def refractal_backends() -> list[Declaration]:
    return [
        Declaration("local", "refractal.backends.local:run_local", "Processes on this machine.")
    ]


@hookimpl
def refractal_commands() -> list[Declaration]:
    return [
        Declaration(name, f"refractal.cli.{name}:command", summary)
        for name, summary in _COMMANDS.items()
    ]
