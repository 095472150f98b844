"""Files under one results location, on disk or in a bucket. A write is seen whole or not at all."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import attrs
from obstore.exceptions import BaseError
from obstore.store import LocalStore

from refractal.errors import StorageError


class Store(ABC):
    """Files go by `/`-separated names. `store / name` is a store too, and `str` says where."""

    @abstractmethod
    def __truediv__(self, name: str) -> "Store": ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> "Store": ...

    @property
    @abstractmethod
    def disk(self) -> Path:
        """The folder on this machine in which `fetch` puts the files."""

    @abstractmethod
    def folders(self) -> list[str]: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The files anywhere under a folder, in order."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    @abstractmethod
    def fetch(self, names: Sequence[str]) -> list[Path]:
        """Files that `names` or `size` has found, as they were then or later."""

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write(self, name: str, content: bytes | Path) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...


@attrs.frozen
class Directory(Store):
    root: Path

    def __str__(self) -> str:
        return str(self.root)

    def __truediv__(self, name: str) -> Store:
        return Directory(self.root / name)

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def parent(self) -> Store:
        return Directory(self.root.parent)

    @property
    def disk(self) -> Path:
        return self.root

    def folders(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("*/"))

    def names(self, folder: str) -> list[str]:
        files = (path for path in (self.root / folder).rglob("*") if not path.is_dir())
        return sorted(path.relative_to(self.root).as_posix() for path in files)

    def size(self, name: str) -> int | None:
        path = self.root / name
        return path.stat().st_size if path.is_file() else None

    def fetch(self, names: Sequence[str]) -> list[Path]:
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
