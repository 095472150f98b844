"""From a perturbation's `target` to the names that it acts on."""

from fnmatch import fnmatchcase

from refractal.catalog.schema import Perturbation
from refractal.episode.effect import Capabilities, Effect
from refractal.errors import RefractalError, did_you_mean


def targets_of(
    perturbation: Perturbation, effect: type[Effect], capabilities: Capabilities
) -> list[str | None]:
    """In the order written, and within a pattern in the scene's order. None is no target."""
    if (written := perturbation.target) is None:
        return [None]
    names: list[str | None] = []
    for each in [written] if isinstance(written, str) else written:
        is_plain = not (each.isdecimal() or {"*", "?", "["} & set(each))
        names += [each] if is_plain else _matches(each, effect, capabilities)
    return list(dict.fromkeys(names))


def _matches(pattern: str, effect: type[Effect], capabilities: Capabilities) -> list[str]:
    known = effect.candidates(capabilities)
    if pattern in known:
        return [pattern]
    if pattern.isdecimal():
        return [f"#{int(pattern)}" if f"#{int(pattern)}" in known else pattern]
    # Names such as `ctrl[0]` have brackets of their own.
    forms = pattern, pattern.replace("[", "[[]")
    found = {name for name in known if any(fnmatchcase(name, form) for form in forms)}
    if found:
        return [name for name in known if name in found and found.isdisjoint(known[name])]
    if {"*", "?"}.isdisjoint(pattern):
        return [pattern]
    hint = did_you_mean(pattern.strip("*?"), known)
    raise RefractalError(f"{pattern} matches nothing that this effect can act on{hint}")
