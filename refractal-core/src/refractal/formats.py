"""The JSON files that Refractal stores: lock, plan and manifest, each with a format version."""

import json
import math
import shutil
import uuid
from pathlib import Path
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import cattrs
from cattrs.preconf.json import make_converter

from refractal.errors import RefractalError

T = TypeVar("T")

_converter = make_converter()


def _as_written(value: Any, kind: type) -> Any:
    # By default cattrs would read "false" as true, null as "None" and 2.7 as 2.
    is_number = kind in (int, float) and type(value) in (int, float)
    if type(value) is not kind and not (is_number and kind(value) == value):
        raise ValueError(value)
    return kind(value)


for _kind in (bool, int, float, str):
    _converter.register_structure_hook(_kind, _as_written)


def accept_one_or_several(converter: cattrs.Converter) -> None:
    """Read `X | tuple[X, ...] | None`, whose options cattrs cannot tell apart."""

    def applies(kind: Any) -> bool:
        options = [get_args(o)[0] if get_origin(o) is Annotated else o for o in get_args(kind)]
        return get_origin(kind) is Union and any(get_origin(o) is tuple for o in options[1:2])

    def structure(value: Any, kind: Any) -> Any:
        one, several, *_ = get_args(kind)
        option = several if isinstance(value, list) else one
        return None if value is None else converter.structure(value, option)

    converter.register_structure_hook_func(applies, structure)


accept_one_or_several(_converter)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text}")
    return number


def to_data(value: object) -> Any:
    """Frozen classes as JSON data."""
    return _converter.unstructure(value)


def from_data(data: Any, cls: type[T]) -> T:
    return _converter.structure(data, cls)


def encode(value: object, version: int) -> bytes:
    data = {"format_version": version, **to_data(value)}
    return json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def decode(content: bytes, cls: type[T], version: int, place: object, remedy: str) -> T:
    """Read a stored file, or refuse with `remedy` when it is damaged or of another kind."""
    try:
        data = json.loads(content, parse_float=_finite, parse_constant=_finite)
        if data["format_version"] < 1:
            raise KeyError("format_version")
        if data["format_version"] > version:
            raise RefractalError(
                f"{place}: format version {data['format_version']} is newer than this Refractal"
                f" reads ({version}); upgrade Refractal"
            )
        return _converter.structure(data, cls)
    except cattrs.BaseValidationError as error:
        cause = cattrs.transform_error(error)[0]
    except (KeyError, TypeError):
        cause = "it has no valid format_version"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise RefractalError(
        f"{place}: damaged, or not a Refractal {cls.__name__.lower()} ({cause}); {remedy}"
    )


def write_file(path: Path, content: bytes) -> None:
    """Replace a local file in one step, so that a crash or a full disk leaves the old one."""
    if path.exists() and not path.is_file():
        raise RefractalError(f"{path}: not an ordinary file, so it will not be replaced")
    if path.exists() and path.read_bytes() == content:
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise RefractalError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)
