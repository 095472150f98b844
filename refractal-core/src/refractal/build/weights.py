"""Pinning a checkpoint's weights, so that retraining over a path never returns old results."""

import os
import re
from contextlib import suppress
from pathlib import Path

from refractal.catalog.hashing import digest, digest_file, files_under
from refractal.catalog.schema import Checkpoint
from refractal.episode.opening import catalog_path
from refractal.errors import RefractalError

REVISION = "revision:"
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
        noted = _noted_in(path)
        files = {
            n: digest_file(f) for n, f in names.items() if n.removesuffix("-journal") not in noted
        }
        files |= {name: earlier for name, earlier in noted.items() if earlier and name in names}
        return f"sha256:{digest(files)}"
    if re.fullmatch(r"[\w.-]+/[\w.-]+", text):
        ref = _hub_cache() / f"models--{text.replace('/', '--')}" / "refs" / "main"
        if ref.is_file():
            return f"{REVISION}{ref.read_text(encoding='utf-8').strip()}"
    return None


def note_written(folder: Path, file: Path) -> None:
    """A log that a policy is about to write among its weights counts as it was before."""
    if folder not in file.parents or folder / _WRITTEN.parent in file.parents:
        return
    if (name := file.relative_to(folder).as_posix()) not in _noted_in(folder):
        with suppress(OSError):  # nor will the policy be able to write there
            (folder / _WRITTEN).parent.mkdir(exist_ok=True)
            with (folder / _WRITTEN).open("a", encoding="utf-8", errors="replace") as names:
                names.write(f"{digest_file(file) if file.exists() else ''} {name}\n")


def _noted_in(folder: Path) -> dict[str, str]:
    path = folder / _WRITTEN
    lines = path.read_text(encoding="utf-8").splitlines() if path.is_file() else []
    return {name: earlier for earlier, _, name in (line.partition(" ") for line in lines[::-1])}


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
    if locked is None and str(found).startswith(REVISION):  # its first load has fetched it
        return
    if found is None:
        problem = "were there at the build, but are missing here; fetch them"
    else:
        changed = "have changed" if locked else "have appeared"
        problem = f"{changed} since the build; run `refractal build` and plan again"
    raise RefractalError(f"checkpoint {checkpoint.id}: the weights at {checkpoint.path} {problem}")
