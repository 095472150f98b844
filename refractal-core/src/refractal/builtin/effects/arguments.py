"""Checking an effect's arguments and its target."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from refractal import Capabilities, RefractalError, WorldEffect, bounded_number, did_you_mean


def vector(name: str, value: Any, *sizes: int) -> list[float]:
    if not isinstance(value, list | tuple) or len(value) not in sizes:
        wanted = " or ".join(map(str, sizes))
        raise RefractalError(f"{name} must be a list of {wanted} numbers, not {value!r}")
    return [bounded_number(f"each of {name}", entry) for entry in value]


class OnNamed(WorldEffect):
    """An effect on one named thing of the scene."""

    noun: ClassVar[str] = "body"
    # The recorded facts that must not be false, and what it means when one is.
    facts: ClassVar[Mapping[str, str]] = {}
    # Whether a pattern passes over what lacks one, as the effect would mean nothing there.
    passes_over: ClassVar[bool] = False

    def __init__(self, target: str | None) -> None:
        if target is None:
            raise RefractalError(f"it needs a target: the name of the {self.noun}")
        super().__init__(target)
        self.name = target

    @classmethod
    def candidates(cls, capabilities: Capabilities) -> Mapping[str, Sequence[str]]:
        return {
            name: facts.get("within", ())
            for name, facts in cls._recorded(capabilities).items()
            if cls._is_fit(facts) or not cls.passes_over
        }

    @classmethod
    def _is_fit(cls, facts: Mapping[str, Any]) -> bool:
        return all(facts.get(fact, True) for fact in cls.facts)

    @classmethod
    def _recorded(cls, capabilities: Capabilities) -> dict[str, Mapping[str, Any]]:
        """Where two things have one name, the first that is fit."""
        found: dict[str, Mapping[str, Any]] = {}
        for section in cls.sections:
            for name, facts in capabilities.get(section, {}).items():
                if name not in found or (cls._is_fit(facts) and not cls._is_fit(found[name])):
                    found[name] = facts
        return found

    def facts_in(self, capabilities: Capabilities) -> Mapping[str, Any]:
        """What was recorded of the target; nothing, if the probe does not report its kind."""
        known = self._recorded(capabilities)
        if self.name not in known and self.sections[0] in capabilities:
            hint = did_you_mean(self.name, known)
            raise RefractalError(f"the scene has no {self.noun} {self.name}{hint}")
        return known.get(self.name, {})

    def check(self, capabilities: Capabilities) -> None:
        found = self.facts_in(capabilities)
        for key, meaning in self.facts.items():
            if not found.get(key, True):
                fit = {n: f for n, f in self._recorded(capabilities).items() if self._is_fit(f)}
                able = sorted(n for n in fit if fit.keys().isdisjoint(fit[n].get("within", ())))
                others = f"these would do: {', '.join(able[:12])}" if able else "no other would do"
                raise RefractalError(
                    f"{self.label} {found.get(f'{key}_reason', meaning)}; {others}"
                )

    @property
    def label(self) -> str:
        return f"{self.noun} {self.name}"
