"""SHA-256 of canonical JSON (RFC 8785), and of files."""

import codecs
import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import rfc8785

# Editors and git rewrite the line ends and byte-order marks of these without changing them.
_TEXT_FILE = re.compile(r"\.(bddl|csv|json|mjcf|mtl|obj|py|toml|txt|urdf|usda|xml|ya?ml)", re.I)
_NOT_CONTENT = frozenset({".cache", ".DS_Store", ".git", "__pycache__", "Thumbs.db"})


def canonical(value: Any) -> str:
    return rfc8785.dumps(value).decode()


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def digest(value: Any) -> str:
    return digest_text(canonical(value))


@lru_cache(maxsize=64)
def _layout(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    canonical(dict.fromkeys(keys))  # refuses keys that are not text
    ordered = sorted(keys, key=lambda key: key.encode("utf-16-be"))
    return [(key, canonical(key) + ":") for key in ordered]


def canonical_row(row: Mapping[str, Any]) -> str:
    """`canonical`, several times faster for the millions of rows of floats that generators make."""
    members = []
    for key, prefix in _layout(tuple(row)):
        value = row[key]
        # In this range Python prints a float as RFC 8785 does, but for a final ".0".
        if type(value) is float and 1e-4 <= abs(value) < 1e16:
            members.append(prefix + repr(value).removesuffix(".0"))
        else:
            members.append(prefix + canonical(value.tolist() if hasattr(value, "dtype") else value))
    return "{" + ",".join(members) + "}"


def digest_file(path: Path) -> str:
    """Weights are checked again and again, so a file that has not been touched is read once."""
    stat = path.stat()
    # A file system's clock is coarse: a file this new could change again under the same times.
    if time.time() - stat.st_ctime < 2:
        return _digest_file(path)
    return _remembered(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@lru_cache(maxsize=2**16)
def _remembered(path: Path, *stamp: int) -> str:
    return _digest_file(path)


def _digest_file(path: Path) -> str:
    if _TEXT_FILE.fullmatch(path.suffix):
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        return hashlib.sha256(content).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(path: Path) -> Iterator[Path]:
    """The file itself, or the files of a folder less what tools leave there."""
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if child.name not in _NOT_CONTENT:
                yield from files_under(child)
    elif path.is_file():
        yield path
