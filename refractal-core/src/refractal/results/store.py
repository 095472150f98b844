"""Files under one results location, on disk or in a bucket. A write is seen whole or not at all."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.request import url2pathname

import attrs
from obstore.exceptions import BaseError
from obstore.store import LocalStore

from refractal.errors import RefractalError, StorageError, did_you_mean
from refractal.results.bucket import CREDENTIALS, Bucket


@attrs.frozen
class Directory:
    """Files go by `/`-separated names. `store / name` is a store too, and `str` says where."""

    root: Path

    def __str__(self) -> str:
        return str(self.root)

    def __truediv__(self, name: str) -> "Directory":
        return Directory(self.root / name)

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def parent(self) -> "Directory":
        return Directory(self.root.parent)

    @property
    def disk(self) -> Path:
        """The folder on this machine in which `fetch` puts the files."""
        return self.root

    def folders(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("*/"))

    def names(self, folder: str) -> list[str]:
        """The files anywhere under a folder, in order."""
        files = (path for path in (self.root / folder).rglob("*") if not path.is_dir())
        return sorted(path.relative_to(self.root).as_posix() for path in files)

    def size(self, name: str) -> int | None:
        """None if there is no such file."""
        path = self.root / name
        return path.stat().st_size if path.is_file() else None

    def fetch(self, names: Sequence[str]) -> list[Path]:
        """Files that `names` or `size` has found, as they were then or later."""
        return [self.root / name for name in names]

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes | Path) -> None:
        path = self.root / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            LocalStore(path.parent).put(path.name, content)
        except (BaseError, OSError) as error:
            cause = str(error).splitlines()[0]
            raise StorageError(f"{path}: cannot be written: {cause}") from error

    def remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)


Store = Directory | Bucket


def open_store(location: str | Path, base: Path = Path()) -> Store:
    """A relative path is taken from `base`."""
    # `Path` drops one of a URI's two slashes.
    if not (found := re.fullmatch(r"([A-Za-z][\w+]+):/(/?)(.*)", str(location), re.DOTALL)):
        return Directory((base / Path(location).expanduser()).resolve())
    scheme, rest = found[1].lower(), found[3]
    if scheme == "file":
        return Directory((base / url2pathname(rest if found[2] else f"/{rest}")).resolve())
    if scheme not in CREDENTIALS:
        hint = did_you_mean(scheme, [*CREDENTIALS, "file"])
        raise RefractalError(f"results cannot be kept at {scheme}://{hint}")
    bucket, *folders = rest.split("/")
    # The location is not shown, as it may hold a secret.
    if not re.fullmatch(r"[\w.-]+", bucket) or "?" in rest or {".", ".."} & set(folders):
        raise RefractalError(
            f"write a bucket as {scheme}://BUCKET/FOLDER, with no login, port, query or dots;"
            " credentials and the endpoint come from the environment"
        )
    return Bucket(f"{scheme}://{bucket}", tuple(filter(None, folders)))
