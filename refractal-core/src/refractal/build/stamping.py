"""Writing `engine_version` and `model_hash` into scenes.yaml, and leaving every other byte."""

import json
import re
from collections.abc import Mapping

from refractal.catalog.document import Block, Document, parse_document
from refractal.errors import CatalogError

_LINE_END = re.compile(r"[\r\n]|\Z")


def stamp(document: Document, values: Mapping[str, Mapping[str, str | None]]) -> bytes:
    """The file with each scene's keys, by scene id, set to these values."""
    edits = [
        _edit(document.text, scene, key, json.dumps(value))
        for scene in document.data["scenes"]
        for key, value in values[scene["id"]].items()
        # A value that comes through `<<` would change with the scene that it comes from.
        if scene.get(key) != value or (value and key not in scene.written)
    ]
    text = document.text
    # From the end, so that positions hold and keys added at one place keep their order.
    for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
        text = text[:start] + new + text[end:]
    expected = [{**scene, **values[scene["id"]]} for scene in document.data["scenes"]]
    try:
        written = parse_document(document.name, text).data["scenes"]
    except CatalogError:
        written = []
    if [_set_keys(scene) for scene in written] != [_set_keys(scene) for scene in expected]:
        wanted = json.dumps(values)
        message = f"laid out in a way that build cannot edit safely; write these yourself: {wanted}"
        raise CatalogError([document.at(("scenes",), message)])
    return text.encode("utf-8")


def _set_keys(scene: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in scene.items() if value is not None}


def _edit(text: str, scene: Block, key: str, value: str) -> tuple[int, int, str]:
    if key in scene.written:
        key_event, old = scene.written[key]
        if getattr(old, "value", None) == "" and not old.style:
            after_colon = text.index(":", key_event.end_mark.index) + 1
            return after_colon, after_colon, f" {value}"
        return old.start_mark.index, old.end_mark.index, value
    key_event, neighbour = next(
        scene.written[name] for name in ("engine", "id", *scene.written) if name in scene.written
    )
    if scene.flow:
        end = neighbour.end_mark.index
        return end, end, f", {json.dumps(key) if key_event.style else key}: {value}"
    line_end = next(_LINE_END.finditer(text, neighbour.end_mark.index))
    newline = "\r\n" if "\r\n" in text else "\n"
    indent = " " * key_event.start_mark.column
    return line_end.start(), line_end.start(), f"{newline}{indent}{key}: {value}"
