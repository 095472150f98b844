"""What hooks return: light descriptions that import nothing until they are used."""

from typing import Any, Protocol

import attrs


@attrs.frozen
class Declaration:
    """One thing that a plugin provides.

    `target` is the `module:name` import string of the thing itself. `arguments` lists the keys
    that a catalog may pass to it (None leaves them unchecked), and `required` those that it must.
    An analysis that lists "margin" there gets `eval`'s margin, if it has one, as that keyword.
    `needs` names the distributions without which it cannot run; an engine's version is that of
    the first. `how_to_install` ends the message that one of them is missing.
    """

    name: str
    target: str
    summary: str = ""
    arguments: tuple[str, ...] | None = attrs.field(default=None, kw_only=True)
    required: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    needs: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    how_to_install: str = attrs.field(default="install it", kw_only=True)


class Finding(Protocol):
    """What an analysis returns."""

    @property
    def exit_code(self) -> int:
        """0 when all is well, 1 for a finding such as a regression, 2 when it cannot tell."""

    def to_json(self) -> dict[str, Any]:
        """The finding as JSON data."""

    def __rich__(self) -> Any:
        """The finding as something that `rich` can print."""
