"""The fields in which two pieces of JSON data differ."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import attrs

from refractal.catalog.hashing import canonical

# Keys whose entries are digests of files, which mean nothing to a reader.
_FILE_MAPS = ("model", "assets", "sources", "files")
_DIGEST = re.compile("[0-9a-f]{64}")
# An argument set to null is not an argument left out: the two hash differently.
_ABSENT: Any = object()


@attrs.frozen
class Change:
    """`before` is None for a field that was added, and `after` for one that was removed."""

    field: str
    before: Any
    after: Any
    kind: Literal["added", "removed", "changed"] = "changed"
    is_file: bool = False

    def __str__(self) -> str:
        if self.kind != "changed":
            value = "" if self.is_file else f" ({_brief(self.before, self.after)})"
            return f"{self.field}: {self.kind}{value}"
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
    elif path and path[-1] in _FILE_MAPS and any(side and type(side) is dict for side in sides):
        before, after = ({} if side is _ABSENT else side for side in sides)
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from changes(before.get(key, _ABSENT), after.get(key, _ABSENT), (*path, key))
        return
    value = after if before is _ABSENT else before
    is_file = len(path) > 1 and path[-2] in _FILE_MAPS and bool(_DIGEST.fullmatch(str(value)))
    if before is _ABSENT:
        yield Change(".".join(path), None, after, "added", is_file)
    elif after is _ABSENT:
        yield Change(".".join(path), before, None, "removed", is_file)
    elif canonical(before) != canonical(after):
        yield Change(".".join(path), before, after, "changed", is_file)
