"""Pinning a checkpoint's weights, so that retraining over a path never returns old results."""

import os
import re
from pathlib import Path

from refractal.catalog.hashing import digest, digest_file, files_under
from refractal.catalog.schema import Checkpoint
from refractal.episode.opening import catalog_path
from refractal.errors import RefractalError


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
        files = {file.relative_to(path).as_posix(): digest_file(file) for file in files_under(path)}
        return f"sha256:{digest(files)}"
    if re.fullmatch(r"[\w.-]+/[\w.-]+", text):
        ref = _hub_cache() / f"models--{text.replace('/', '--')}" / "refs" / "main"
        if ref.is_file():
            return f"revision:{ref.read_text(encoding='utf-8').strip()}"
    return None


def _hub_cache() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", cache / "huggingface"))
    return Path(os.environ.get("HF_HUB_CACHE", home / "hub")).expanduser()


def verify_weights(
    root: Path, checkpoint: Checkpoint, locked: str | None, *, missing_ok: bool = False
) -> None:
    found = pin_weights(root, checkpoint.path)
    if found == locked or (missing_ok and found is None):
        return
    if found is None:
        problem = "were there at the build, but are missing here; fetch them"
    else:
        changed = "have changed" if locked else "have appeared"
        problem = f"{changed} since the build; run `refractal build` and plan again"
    raise RefractalError(f"checkpoint {checkpoint.id}: the weights at {checkpoint.path} {problem}")
