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
    names: list[str] = []
    for each in [written] if isinstance(written, str) else written:
        is_plain = not (each.isdecimal() or {"*", "?", "["} & set(each))
        names += [each] if is_plain else _matches(each, effect, capabilities)
    within = effect.candidates(capabilities) if len(names) > 1 else {}
    return [name for name in dict.fromkeys(names) if set(names).isdisjoint(within.get(name, ()))]


def _matches(pattern: str, effect: type[Effect], capabilities: Capabilities) -> list[str]:
    known = effect.candidates(capabilities)
    if pattern in known:
        return [pattern]
    if pattern.isdecimal():
        return [f"#{int(pattern)}" if f"#{int(pattern)}" in known else pattern]
    # Names such as `ctrl[0]` have brackets of their own.
    forms = pattern, pattern.replace("[", "[[]")
    # `*1` is meant for `hip_1`, and not for whatever has the index 1.
    named = [name for name in known if name[:1] != "#" or pattern == "*" or pattern[0] == "#"]
    if found := [name for name in named if any(fnmatchcase(name, form) for form in forms)]:
        return found
    if {"*", "?"}.isdisjoint(pattern):
        return [pattern]
    hint = did_you_mean(pattern.strip("*?"), known) or "; scene_capabilities lists no such thing"
    raise RefractalError(f"{pattern} matches nothing that this effect can act on{hint}")
