"""Files under one results location. A write is seen whole or not at all."""

from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from obstore.exceptions import BaseError
from obstore.store import LocalStore

from refractal.errors import RefractalError, StorageError


def locate(uri: str | Path, base: Path = Path()) -> Path:
    """The folder that a results location names; a relative one is taken from `base`."""
    text = str(uri)
    if "://" not in text:
        return (base / Path(text).expanduser()).resolve()
    parts = urlsplit(text)
    if parts.scheme != "file":
        raise RefractalError(
            f"{parts.scheme}:// results are not supported; give a local folder, with -o or in"
            " results_uri"
        )
    return (base / url2pathname(parts.netloc + parts.path)).resolve()


class Store:
    """The files of one plan's results, by `/`-separated name."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self, folder: str, suffix: str) -> list[str]:
        return sorted(f"{folder}/{path.name}" for path in (self.root / folder).glob(f"*{suffix}"))

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def write(self, name: str, content: bytes | Path) -> None:
        path = self.root / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            LocalStore(path.parent).put(path.name, content)
        except (BaseError, OSError) as error:
            cause = str(error).splitlines()[0]
            raise StorageError(f"{path}: cannot be written: {cause}") from error
