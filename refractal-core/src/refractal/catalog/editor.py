"""JSON Schemas of the five files, from which editors complete and check them."""

import json
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs

from refractal.catalog.fields import Rule
from refractal.catalog.schema import API_VERSION, FILES

SCHEMA_FOLDER = ".schemas"
_SIMPLE = {str: "string", int: "integer", float: "number", type(None): "null"}


def write_schemas(folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for stem, (key, kind) in FILES.items():
        properties = {"apiVersion": {"const": API_VERSION}, key: _schema(kind)}
        schema = {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": f"Refractal {stem}.yaml",
            **_object(properties, list(properties)),
        }
        paths.append(folder / f"{stem}.json")
        paths[-1].write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")
    return paths


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    closed = {"type": "object", "additionalProperties": False}
    return {**closed, "required": required, "properties": properties}


def _field(field: "attrs.Attribute[Any]") -> dict[str, Any]:
    has_default = isinstance(field.default, str | int)
    return _schema(field.type) | ({"default": field.default} if has_default else {})


def _schema(kind: Any) -> dict[str, Any]:
    origin, args = get_origin(kind), get_args(kind)
    if origin is Annotated:
        schema = _schema(args[0])
        for note in args[1:]:
            schema.update(note.schema if isinstance(note, Rule) else {"description": note})
        return schema
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(option) for option in args]}
    if origin is Literal:
        return {"enum": list(args)}
    if origin is tuple:
        return {"type": "array", "items": _schema(args[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(args[1])}
    if attrs.has(kind):
        fields = attrs.fields(kind)
        required = [field.name for field in fields if field.default is attrs.NOTHING]
        return _object({field.name: _field(field) for field in fields}, required)
    return {} if kind is Any else {"type": _SIMPLE[kind]}
