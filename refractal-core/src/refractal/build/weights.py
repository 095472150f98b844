"""Pinning a checkpoint's weights, so that retraining over a path never returns old results."""

import os
import re
from contextlib import suppress
from pathlib import Path

from refractal.catalog.hashing import digest, digest_file, files_under
from refractal.catalog.schema import Checkpoint
from refractal.episode.opening import catalog_path
from refractal.errors import RefractalError

_WRITTEN = Path(".cache", "refractal-written")


def pin_weights(root: Path, text: str) -> str | None:
    """The digest of a file or folder, or the revision of a hub id in this machine's hub cache."""
    path = catalog_path(root, text)
    if path.is_file():
        return f"sha256:{digest_file(path)}"
    if path.is_dir():
        if root.is_relative_to(path.resolve()):
            raise RefractalError(
                f"the checkpoint path {text} holds the catalog, whose lock cannot pin itself; name"
                " the weights' own file or folder, or the policy's source file if it has none"
            )
        names = {file.relative_to(path).as_posix(): file for file in files_under(path)}
        written = _written_in(path)
        files = {name: digest_file(file) for name, file in names.items() if name not in written}
        return f"sha256:{digest(files)}"
    if (folder := _hub_folder(text)) and (ref := folder / "refs" / "main").is_file():
        return f"revision:{ref.read_text(encoding='utf-8').strip()}"
    return None


def note_written(folder: Path, file: Path) -> None:
    """A file that a policy creates among its weights, such as a log, is no part of them."""
    if (
        folder in file.parents
        and not file.exists()
        and folder / _WRITTEN.parent not in file.parents
    ):
        with suppress(OSError):  # nor will the policy be able to write there
            (folder / _WRITTEN).parent.mkdir(exist_ok=True)
            with (folder / _WRITTEN).open("a", encoding="utf-8", errors="replace") as names:
                names.write(f"{file.relative_to(folder).as_posix()}\n")


def _written_in(folder: Path) -> set[str]:
    path = folder / _WRITTEN
    return set(path.read_text(encoding="utf-8").splitlines()) if path.is_file() else set()


def locked_snapshot(text: str, locked: str | None) -> Path | None:
    """The cache's folder of the revision that a hub id is locked to, if it is there."""
    kind, _, revision = (locked or "").partition(":")
    if kind != "revision" or not revision.isalnum() or not (folder := _hub_folder(text)):
        return None
    return snapshot if (snapshot := folder / "snapshots" / revision).is_dir() else None


def _hub_folder(text: str) -> Path | None:
    is_id = re.fullmatch(r"[\w.-]+/[\w.-]+", text)
    return _hub_cache() / f"models--{text.replace('/', '--')}" if is_id else None


def _hub_cache() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", cache / "huggingface"))
    return Path(os.environ.get("HF_HUB_CACHE", home / "hub")).expanduser()


def verify_weights(
    root: Path,
    checkpoint: Checkpoint,
    locked: str | None,
    *,
    missing_ok: bool = False,
    as_main: bool = False,
) -> None:
    """With `as_main`, a hub id's locked revision must also be the one that the id alone loads."""
    found = pin_weights(root, checkpoint.path)
    if found == locked or (missing_ok and found is None):
        return
    if not as_main and locked_snapshot(checkpoint.path, locked):
        return
    if found is None:
        problem = "were there at the build, but are missing here; fetch them"
    else:
        changed = "have changed" if locked else "have appeared"
        problem = f"{changed} since the build; run `refractal build` and plan again"
    raise RefractalError(f"checkpoint {checkpoint.id}: the weights at {checkpoint.path} {problem}")
