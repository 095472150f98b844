"""What an unquoted scalar means, given the type that its field wants."""

import math
import re
from typing import Any

from refractal.catalog.document import Plain

# Past this, JSON numbers lose digits and two values could share a hash.
_MAX_INTEGER = 2**53 - 1
_DIGITS = r"(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:_[0-9]{3})+)"
_INTEGER = re.compile(rf"[-+]?(?:{_DIGITS}|0x[0-9a-fA-F]+|0o[0-7]+)")
_DECIMAL = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)
_WITH_COMMAS = re.compile(r"[-+]?[0-9.]+,[0-9,.]+")
_BOOLEANS = {"true": True, "false": False}
_LOOKS_BOOLEAN = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else repr(str(value)[:60])


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text, got {shown(value)}")
    return str(value)


def _number(text: str) -> int | float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    if _INTEGER.fullmatch(text):
        if len(text) > 32 or abs(int(text, 0)) > _MAX_INTEGER:
            raise ValueError(f"{shown(text)} is too large to store exactly; put it in quotes")
        return int(text, 0)
    if _NOT_FINITE.fullmatch(text) or (_DECIMAL.fullmatch(text) and math.isinf(float(text))):
        raise ValueError(f"expected a finite number, got {shown(text)}")
    return float(text) if _DECIMAL.fullmatch(text) else None


def as_number(value: object) -> float:
    number = _number(value.strip()) if isinstance(value, str) else None
    if number is not None:
        return float(number)
    message = f"expected a number, got {shown(value)}"
    if re.fullmatch(r"[-+]?0[0-9]+", str(value)):
        message += "; a leading zero may mean octal, so leave it out"
    elif _WITH_COMMAS.fullmatch(str(value)):
        message += "; use a point for decimals, and no commas"
    raise ValueError(message)


def as_integer(value: object) -> int:
    number = as_number(value)
    if not number.is_integer() or abs(number) > _MAX_INTEGER:
        raise ValueError(f"expected a whole number below 2^53, got {shown(value)}")
    return int(number)


class UnclearError(ValueError):
    """A word that may not be meant as text. `path` leads to it within a free value."""

    def __init__(self, message: str, path: tuple[str | int, ...]) -> None:
        super().__init__(message)
        self.path = path


def as_free_value(value: object, *path: str | int) -> Any:
    """A value with no declared type: only clear numbers, `true` and `false` stop being text."""
    if isinstance(value, dict):
        return {key: as_free_value(item, *path, key) for key, item in value.items()}
    if isinstance(value, list):
        return [as_free_value(item, *path, index) for index, item in enumerate(value)]
    if not isinstance(value, Plain):
        return value
    if value.lower() in _BOOLEANS:
        return _BOOLEANS[value.lower()]
    # As text, `no` would be true to the code that gets it.
    if remedy := _if_not_meant_as_text(value):
        raise UnclearError(f"{value} would be read as text; {remedy}, or put it in quotes", path)
    number = _number(value)
    return str(value) if number is None else number


def _if_not_meant_as_text(word: str) -> str | None:
    if word.lower() in _LOOKS_BOOLEAN:
        return f"write {_LOOKS_BOOLEAN[word.lower()]} for a boolean"
    if _WITH_COMMAS.fullmatch(word):
        return "write a number with a point and no commas"
    return "write null for no value" if word == "None" else None
