"""One YAML file as plain data that remembers its lines.

Unquoted scalars stay text here. The schema decides what they mean, so an id such as `010` or
`1.10` is never turned into a number and back.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from refractal.errors import CatalogError

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64
_NULLS = {"", "~", "null", "Null", "NULL"}
# Text pasted from a web page or a word processor brings these, and YAML takes them for letters.
_ODD_SPACE = re.compile(r"(?:^|[:-]) *[\xa0\u2000-\u200b\u202f\u3000]|[\xa0\u200b\u3000]$")
_CURLY_QUOTES = re.compile(r"[\u2018\u201c\u201e][^\u2018\u201c\u201d]*[\u2019\u201c\u201d]")
_RETYPE_SPACE = "a no-break or invisible space; retype it as an ordinary one"
_QUOTE_PATTERN = "put a pattern that starts with * in quotes"

Where = Sequence[str | int]


class Plain(str):
    """A scalar written without quotes."""


class Block(dict[str, Any]):
    """A mapping, with the parser's events for the keys and values that are written in it."""

    def __init__(self, flow: bool) -> None:
        self.flow = flow
        self.written: dict[str, tuple[Any, Any]] = {}
        self.lines: dict[str, int] = {}


class Items(list[Any]):
    """A sequence, with each item's line."""

    def __init__(self) -> None:
        self.lines: dict[int, int] = {}


@attrs.frozen
class Document:
    name: str
    text: str
    data: Any
    # Faults that still leave the rest of the file readable.
    problems: tuple[str, ...] = ()

    def at(self, where: Where, message: str) -> str:
        """`file:line: dotted.path: message`, with the line of as much of the path as exists."""
        node, line = self.data, 1
        for step in where:
            if step not in getattr(node, "lines", ()):
                break
            node, line = node[step], node.lines[step]
        return _problem(self.name, line, where, message)


def _problem(name: str, line: int, where: Where, message: str) -> str:
    path = ".".join(map(str, where))
    return f"{name}:{line}: {path}: {message}" if path else f"{name}:{line}: {message}"


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CatalogError([f"{path.name}: cannot be read: {error.strerror}"]) from error
    if len(content) > MAX_BYTES:
        raise CatalogError([f"{path.name}: larger than the limit of 16 MB"])
    try:
        # A byte-order mark stays in the text, so that `build` writes the file back as it was.
        text = content.decode("utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise CatalogError([f"{path.name}:{line}: not UTF-8 text; save it as UTF-8"]) from error
    return parse_document(path.name, text)


def parse_document(name: str, text: str) -> Document:
    try:
        composer = _Composer(name, YAML(typ="safe", pure=True).parse(text))
        data = composer.document()
    except MarkedYAMLError as error:
        raise CatalogError([_syntax_problem(name, text, error)]) from error
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        cause = "not UTF-8 text; save it as UTF-8" if "\0" in text else str(error).splitlines()[0]
        raise CatalogError([f"{name}:{line}: {cause}"]) from error
    return Document(name, text, data, tuple(composer.problems))


def _syntax_problem(name: str, text: str, error: MarkedYAMLError) -> str:
    for number, line in enumerate(text.splitlines()[: error.problem_mark.line + 1], 1):
        if _ODD_SPACE.search(line.partition("#")[0]):
            return f"{name}:{number}: not valid YAML: {_RETYPE_SPACE}"
    message = f"{name}:{error.problem_mark.line + 1}: not valid YAML: {error.problem}"
    if "'\\t'" in error.problem:
        return f"{message}; indent with spaces, not tabs"
    if "'`'" in error.problem:
        return f"{message}; remove the Markdown code fence, or put the text in quotes"
    if error.problem.startswith("mapping values are not allowed"):
        return f"{message}; check the indentation, and put quotes around text that holds ': '"
    if error.context == "while scanning an alias":
        return f"{message}; {_QUOTE_PATTERN}"
    if error.context_mark:
        return f"{message} ({error.context} from line {error.context_mark.line + 1})"
    return message


class _Composer:
    """Builds data from parser events, checking the limits before anything can grow past them."""

    def __init__(self, name: str, stream: Iterator[Any]) -> None:
        self._name = name
        self._stream = stream
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = 0
        self._deepest = 0
        self.problems: list[str] = []

    def document(self) -> Any:
        data = None
        for event in self._stream:
            if isinstance(event, events.NodeEvent) and (value := self._node(event, ())) is not None:
                if data is not None:
                    raise self._fatal(event, (), "a second YAML document; remove the --- above it")
                data = value
        return data

    def _node(self, event: Any, where: Where) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                message = f"no anchor &{event.anchor} ends before this alias; {_QUOTE_PATTERN}"
                raise self._fatal(event, where, message)
            value, size, height = self._anchors[event.anchor]
            self._grow(event, where, size, height)
            return value
        if event.tag and str(event.tag) != "tag:yaml.org,2002:str":
            self._note(event, where, f"the tag {event.tag} is not supported; write a plain value")
        size, deepest, self._deepest = self._size, self._deepest, 0
        if isinstance(event, events.ScalarEvent):
            self._grow(event, where, len(event.value.encode(errors="replace")) + 1, 0)
            value = self._scalar(event, where)
        else:
            self._grow(event, where, 1, 1)
            is_mapping = isinstance(event, events.MappingStartEvent)
            value = self._mapping(event, where) if is_mapping else self._sequence(where)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size, self._deepest - len(where))
        self._deepest = max(self._deepest, deepest)
        return value

    def _grow(self, event: Any, where: Where, size: int, height: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, len(where) + height)
        if self._deepest > MAX_DEPTH:
            raise self._fatal(event, where[:4], f"nested past the limit of {MAX_DEPTH} levels")
        if self._size > MAX_BYTES:
            raise self._fatal(event, where[:4], "aliases expand past the limit of 16 MB")

    def _scalar(self, event: Any, where: Where) -> str | None:
        if event.style or event.tag:
            try:
                # Joins the two halves of a character that JSON writers escape as a pair.
                return str(event.value.encode("utf-16", "surrogatepass").decode("utf-16"))
            except UnicodeDecodeError:
                raise self._fatal(event, where, "an escape that is no character") from None
        if event.value in _NULLS:
            return None
        if _ODD_SPACE.search(event.value):
            self._note(event, where, _RETYPE_SPACE)
        if _CURLY_QUOTES.fullmatch(event.value):
            self._note(event, where, 'curly quotes would become part of the text; retype them as "')
        return Plain(event.value)

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield event

    def _sequence(self, where: Where) -> Items:
        items = Items()
        for index, event in enumerate(self._children()):
            items.lines[index] = event.start_mark.line + 1
            items.append(self._node(event, (*where, index)))
        return items

    def _mapping(self, start: Any, where: Where) -> Block:
        block = Block(bool(start.flow_style))
        merged: list[Any] = []
        for key_event in self._children():
            key = self._node(key_event, where)
            if not isinstance(key, str):
                raise self._fatal(key_event, where, "a key must be text")
            value_event = next(self._stream)
            value = self._node(value_event, (*where, key))
            if key == "<<" and isinstance(key, Plain):
                merged += value if isinstance(value, Items) else [value]
            elif block.flow and value is None and (key.isdigit() or ":" in key):
                slip = (
                    "use a point for decimals" if key.isdigit() else "put a space after the colon"
                )
                self._note(key_event, where, f"{key} is read as a key with no value; {slip}")
            elif key in block:
                message = f"duplicate key; the first is on line {block.lines[key]}"
                self._note(key_event, (*where, key), message)
            else:
                block[str(key)] = value
                block.written[key] = (key_event, value_event)
                block.lines[key] = key_event.start_mark.line + 1
        for source in merged:
            if not isinstance(source, Block):
                raise self._fatal(start, where, "<< takes a mapping or a list of mappings")
            for key in [key for key in source if key not in block]:
                block[key], block.lines[key] = source[key], source.lines[key]
        return block

    def _note(self, event: Any, where: Where, message: str) -> None:
        self.problems.append(_problem(self._name, event.start_mark.line + 1, where, message))

    def _fatal(self, event: Any, where: Where, message: str) -> CatalogError:
        self._note(event, where, message)
        return CatalogError(self.problems)
