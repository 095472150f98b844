"""Files that are given by mistake, each with what to do instead."""

import zipfile
from contextlib import suppress
from pathlib import Path

import polars as pl

_OURS = (
    "part of Refractal's own results, which need no import; give its folder to `refractal compare`"
)
_AS_CSV = "write its episodes as a CSV with the columns checkpoint, task, scenario and success"
_WORKBOOK = "a workbook; save the sheet as CSV UTF-8"
_BY_START = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself; run `git lfs pull`",
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"SQLite format 3": "a database; `vla-eval export` writes the JSON file to import",
    b"\x93NUMPY": f"a NumPy array; {_AS_CSV}",
    b"\x89HDF": f"an HDF5 file; {_AS_CSV}",
    b"ARROW1": f"an Arrow table; {_AS_CSV}",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    **{bytes([0x80, protocol]): f"a pickle; {_AS_CSV}" for protocol in range(2, 6)},
}


def mistaken(path: Path, content: bytes) -> str | None:
    """What a file that starts with `content` is, if it is of a kind that cannot be imported."""
    if content.startswith(b"PK\x03\x04"):
        return _archive(path)
    if content.startswith(b"PAR1\x15"):
        return _parquet(path)
    return next((kind for start, kind in _BY_START.items() if content.startswith(start)), None)


def _parquet(path: Path) -> str:
    with suppress(pl.exceptions.PolarsError, OSError):
        if {"episode_id", "unit_id"} <= set(pl.scan_parquet(path, glob=False).collect_schema()):
            return _OURS
    return f"a Parquet table; {_AS_CSV}"


def _archive(path: Path) -> str:
    names: list[str] = []
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # it may be damaged in many ways
        names = archive.namelist()
    if not names:
        return "a zip archive or a workbook; unpack it, or save the sheet as CSV UTF-8"
    if all(name.endswith(".npy") for name in names):
        return f"a NumPy archive (.npz); {_AS_CSV}"
    if any(name.startswith(("xl/", "Index/")) or name == "content.xml" for name in names):
        return _WORKBOOK
    if any(name.endswith((".pth", "/data.pkl")) for name in names):
        return "a checkpoint's weights, which hold no episodes; `refractal eval` plays some"
    return "a zip archive; unpack it, and name its CSV or JSON files"
