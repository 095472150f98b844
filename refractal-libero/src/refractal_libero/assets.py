"""LIBERO's meshes and textures, which its package does not ship."""

import hashlib
import logging
import os
from functools import cache
from pathlib import Path

from refractal import RefractalError

log = logging.getLogger("refractal")

ASSETS = "REFRACTAL_LIBERO_ASSETS"
HUB_DATASET = "lerobot/libero-assets"
_FOLDERS = (
    "articulated_objects",
    "scenes",
    "stable_hope_objects",
    "stable_scanned_objects",
    "textures",
    "turbosquid_objects",
)


def assets_folder(libero_folder: Path) -> Path:
    """The folder that the user chose, else one that LIBERO has, else our own download."""
    if chosen := os.environ.get(ASSETS):
        folder = Path(chosen).expanduser().resolve()
        if missing := _missing(folder):
            raise RefractalError(f"{ASSETS}: {folder} has no folder {missing[0]}")
        return folder
    for folder in (libero_folder / "assets", Path.home() / ".cache/libero/assets"):
        if not _missing(folder):
            return folder
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return _downloaded(cache_home / "refractal" / "libero-assets")


def _missing(folder: Path) -> list[str]:
    return [name for name in _FOLDERS if not (folder / name).is_dir()]


def _downloaded(folder: Path) -> Path:
    # An interrupted download has its folders too.
    finished = folder / ".finished"
    if not finished.exists():
        log.warning("downloading LIBERO's assets from %s to %s, once", HUB_DATASET, folder)
        try:
            from huggingface_hub import snapshot_download

            snapshot_download(HUB_DATASET, repo_type="dataset", local_dir=folder)
            if missing := _missing(folder):
                raise FileNotFoundError(f"it has no folder {missing[0]}")
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise RefractalError(
                f"LIBERO's assets could not be downloaded from the Hugging Face data set"
                f" {HUB_DATASET} ({cause}); set {ASSETS} to a folder that has them"
            ) from error
        finished.touch()
    return folder


@cache
def assets_digest(folder: Path) -> str:
    """Of the names and contents of the files, less those that tools hide there."""
    hasher = hashlib.sha256()
    paths = (path.relative_to(folder) for name in _FOLDERS for path in (folder / name).rglob("*"))
    for name in sorted(path.as_posix() for path in paths):
        if (folder / name).is_file() and "/." not in name:
            with (folder / name).open("rb") as file:
                hasher.update(f"{name}\n".encode() + hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()
