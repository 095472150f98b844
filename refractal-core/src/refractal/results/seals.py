"""The digest that each results file carries of itself, so that the two are never out of step.

A file without one, such as an earlier release wrote, is taken as it is, unless the manifest says
that all have one.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from refractal import formats
from refractal.errors import RefractalError
from refractal.results.manifest import FORMAT_VERSION
from refractal.results.store import Store

T = TypeVar("T")

MISMATCH = "damaged or edited, as it does not match the digest that it was written with"
LOST = "rewritten, as it has lost the digest that it was written with"
# A Parquet file is hashed with zeros in its digest's place. Either of key and label shows that it
# has one, so damage to the other is noticed too.
_KEY, _LABEL, _BLANK = b"refractal.digest", b"sha256-of-file:", b"0" * 64
UNSEALED = {_KEY.decode(): (_LABEL + _BLANK).decode()}
_SEAL = re.compile(re.escape(_KEY) + b".{2}" + _LABEL + b"([0-9a-f]{64})", re.DOTALL)
_TRAILER = 8
_CHUNK = 2**20
_FIELD, _ALL_SEALED = "sha256", "all_sealed"


def seal_parquet(file: BinaryIO) -> None:
    """Fill in the digest of a file that was written with `UNSEALED` among its metadata."""
    start, footer = _footer(file)
    place = start + footer.rindex(_LABEL) + len(_LABEL)
    digest = _digest_around(file, place)
    file.seek(place)
    file.write(digest)


def is_sound(path: Path) -> bool:
    with path.open("rb") as file:
        start, footer = _footer(file)
        if found := _SEAL.search(footer):
            return found[1] == _digest_around(file, start + found.start(1))
    return _KEY not in footer and _LABEL not in footer


def has_seal(path: Path) -> bool:
    with path.open("rb") as file:
        return _KEY in _footer(file)[1]


def says_all_sealed(manifest: bytes | None) -> bool:
    try:
        return json.loads(manifest or b"{}").get(_ALL_SEALED) is True
    except (ValueError, AttributeError):  # reading it as a manifest reports that
        return False


def _footer(file: BinaryIO) -> tuple[int, bytes]:
    """Where it starts, and the file from there. Its stated length may itself be damaged."""
    end = file.seek(max(file.seek(0, os.SEEK_END) - _TRAILER, 0))
    length = int.from_bytes(file.read(4), "little")
    start = file.seek(max(end - length, 0) if length <= end else max(end - _CHUNK, 0))
    return start, file.read()


def _digest_around(file: BinaryIO, place: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, place, _CHUNK):
        digest.update(file.read(min(_CHUNK, place - start)))
    digest.update(_BLANK + file.read()[len(_BLANK) :])
    return digest.hexdigest().encode()


def encode_sealed(value: object, *, all_sealed: bool = False) -> bytes:
    data = json.loads(formats.encode(value, FORMAT_VERSION))
    data |= {_ALL_SEALED: True} if all_sealed else {}
    return formats.encode(data | {_FIELD: _digest_of_data(data)}, FORMAT_VERSION)


def read_record(store: Store, name: str, cls: type[T], remedy: str) -> T | None:
    """One of the JSON files beside the episodes, or None if it is not there."""
    if (content := store.read(name)) is None:
        return None
    value = formats.decode(content, cls, FORMAT_VERSION, store / name, remedy)
    data = json.loads(content)
    if _FIELD in data and data.pop(_FIELD) != _digest_of_data(data):
        raise RefractalError(f"{store / name}: {MISMATCH}; {remedy}")
    return value


def _digest_of_data(data: Any) -> str:
    """Not of the bytes, whose line endings a checkout may change."""
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()
