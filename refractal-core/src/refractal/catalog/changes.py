"""The fields in which two pieces of JSON data differ."""

from collections.abc import Iterator
from typing import Any

import attrs

from refractal.catalog.hashing import canonical

# Keys whose entries are digests of files, which mean nothing to a reader.
_FILE_MAPS = ("model", "assets", "sources", "files")


@attrs.frozen
class Change:
    """`before` or `after` is None where the field is absent."""

    field: str
    before: Any
    after: Any
    is_file: bool = False

    def __str__(self) -> str:
        if self.before is None or self.after is None:
            value = "" if self.is_file else f" ({_brief(self.before, self.after)})"
            return f"{self.field}: {'added' if self.before is None else 'removed'}{value}"
        if self.is_file:
            return f"{self.field}: content changed"
        return f"{self.field}: {_brief(self.before)} -> {_brief(self.after)}"


def _brief(value: Any, otherwise: Any = None) -> str:
    text = canonical(otherwise if value is None else value)
    return text if len(text) <= 72 else f"{text[:69]}..."


def changes(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[Change]:
    sides = (before, after)
    if all(isinstance(side, list | tuple) for side in sides) and len(before) == len(after):
        before, after = ({str(i): item for i, item in enumerate(side)} for side in sides)
    elif None in sides and path[-1:] and path[-1] in _FILE_MAPS:
        before, after = before or {}, after or {}
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from changes(before.get(key), after.get(key), (*path, key))
    elif canonical(before) != canonical(after):
        is_file = len(path) > 1 and path[-2] in _FILE_MAPS and len(str(before or after)) == 64
        yield Change(".".join(path), before, after, is_file)
