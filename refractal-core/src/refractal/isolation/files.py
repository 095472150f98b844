"""Which files and modules are the user's own, and how results name them."""

import os
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from refractal.catalog.modules import catalog_path
from refractal.errors import INSTALLED, OUR_PACKAGES
from refractal.hashing import digest, digest_file, files_under

ABSENT = ""

_SYSTEM = "/dev /etc /proc /run /sys /usr/bin /usr/lib /usr/lib64 /usr/local/lib /usr/share"
_IN_A_PREFIX = ("bin", "etc", "include", "lib", "lib64", "share", "Lib", "pyvenv.cfg")
# Even a digest of these should not travel with results, and they decide no action.
_SECRETS = {".aws", ".azure", ".env", ".netrc", ".ssh", "gcloud", "stored_tokens", "token"}
# A folder that is an argument may be a whole data set.
_MOST_FILES, _MOST_BYTES = 1000, 2**30
_RESULTS = re.compile(r"/[0-9a-f]{64}/")


@cache
def _installations() -> tuple[str, ...]:
    places = [*_SYSTEM.split(), sysconfig.get_path("stdlib")]
    places += (str(Path(p, name)) for p in (sys.prefix, sys.base_prefix) for name in _IN_A_PREFIX)
    return tuple(f"{place}{os.sep}" for place in places)


@lru_cache(maxsize=4096)
def is_own(path: str) -> bool:
    """Whether an absolute path is outside Python, the installed packages and the system."""
    *folders, name = path.split(os.sep)  # noqa: PTH206
    return not (
        f"{path}{os.sep}".startswith(_installations())
        or INSTALLED.intersection(folders)
        or _SECRETS.intersection([*folders, name])
        or any(folder.endswith((".dist-info", ".egg-info")) for folder in folders)
    )


def absolute(path: str) -> str:
    """Links are kept, since the user may point one at another file."""
    return os.path.abspath(path)  # noqa: PTH100


def plain_path(root: Path, text: str) -> Path:
    """A catalog's path, spelt as that of a file that code opens."""
    return Path(absolute(str(catalog_path(root, text))))


def own_file(module: object) -> str | None:
    """The file of a module that is the user's own. Refractal's are known by their version."""
    fields = getattr(module, "__dict__", {})
    file, name = fields.get("__file__"), str(fields.get("__name__"))
    if not isinstance(file, str) or name.partition(".")[0] in OUR_PACKAGES:
        return None
    return file if is_own(file := absolute(file)) else None


def name_of(path: Path, root: Path) -> str:
    """From the catalog's folder or else the home folder, so that it holds on another machine."""
    name = path.as_posix()
    for base, prefix in ((Path.home(), "~/"), (root, "")):
        if path.is_relative_to(base):
            name = prefix + path.relative_to(base).as_posix()
    return name.encode(errors="replace").decode()


def digest_of(path: Path) -> str:
    """Of a file as it is now. A folder is known by its files' sizes and times."""
    try:
        if not path.is_dir():
            return digest_file(path) if path.is_file() else ABSENT
        stats = ((file.relative_to(path), file.stat()) for file in _files(path))
        return digest([ascii((name.parts, stat.st_size, stat.st_mtime_ns)) for name, stat in stats])
    except OSError:
        return ABSENT


def listing_of(folder: Path) -> str:
    try:
        names = sorted(each.name for each in folder.iterdir())
    except OSError:
        return ABSENT
    return digest([ascii(name) for name in names if not name.startswith((".", "__pycache__"))])


def _files(path: Path) -> list[Path]:
    return [file for file in files_under(path) if not _RESULTS.search(file.as_posix())]


def named_paths(arguments: Any, root: Path) -> Iterator[Path]:
    """The files that text among `arguments` names, from the catalog or from here.

    A folder stands for its files, unless they are too many to read.
    """
    if isinstance(arguments, Mapping | list | tuple):
        for value in arguments.values() if isinstance(arguments, Mapping) else arguments:
            yield from named_paths(value, root)
    elif isinstance(arguments, str) and arguments.strip("./\\~"):
        for base in dict.fromkeys((root, Path.cwd())):
            path = plain_path(base, arguments)
            # Unlike `Path.exists`, this takes any text, such as a long prompt.
            if os.path.exists(path) and not root.is_relative_to(path):  # noqa: PTH110
                files = _files(path)
                size = sum(file.stat().st_size for file in files[:_MOST_FILES])
                yield from [path] if len(files) > _MOST_FILES or size > _MOST_BYTES else files


def place_of(top: str, search_path: Sequence[str]) -> str | None:
    """The file or bare folder that a new `import top` would find with this `sys.path`."""
    for finder in sys.meta_path:
        try:
            spec = finder.find_spec(top, search_path if finder is PathFinder else None)
        except Exception:  # the import itself will say so
            continue
        if spec:
            places = [spec.origin] if spec.has_location else spec.submodule_search_locations
            return next((absolute(p) for p in places or () if p), top)
    return None


def given_search_path() -> list[str]:
    """`sys.path` without the folders that scenes and policies have added in this process."""
    return [folder for folder in sys.path if folder not in packages.folders]


def is_followed(top: str) -> bool:
    return top not in sys.stdlib_module_names and top not in OUR_PACKAGES and top != "__main__"


class Packages:
    """What each top-level package read and imported while this process was importing it.

    Python imports a package once, so a later user of it is seen to open nothing.
    """

    def __init__(self) -> None:
        self.read: dict[str, dict[Path, str]] = defaultdict(dict)
        self.imports: dict[str, set[str]] = defaultdict(set)
        self.folders: set[str] = set()
        self._met: set[str] = set()

    def meet(self, top: str) -> None:
        """Called as someone asks for it."""
        if top not in sys.modules:
            self.read.pop(top, None)
            self.imports.pop(top, None)
        elif top not in self._met:
            self._met.add(top)
            self._catch_up(top)
        self._met.add(top)

    def _catch_up(self, top: str) -> None:
        """It was imported unseen, so its modules' globals have to say what it uses."""
        package = sys.modules[top]
        if getattr(package, "__dict__", {}).get("__file__") and not own_file(package):
            return
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == top and (file := own_file(module)):
                self.read[top].setdefault(Path(file), digest_of(Path(file)))
                self.imports[top].update(filter(is_followed, map(_top, [*vars(module).values()])))
        for used in self.imports[top] & sys.modules.keys():
            self.meet(used)

    def reached(self, tops: Iterable[str]) -> set[str]:
        found, pending = set(), list(tops)
        while pending:
            if (top := pending.pop()) not in found:
                found.add(top)
                pending += list(self.imports.get(top, ()))
        return found


def _top(value: object) -> str:
    if isinstance(value, ModuleType):
        return str(vars(value).get("__name__")).partition(".")[0]
    named = value if isinstance(value, type | type(_top)) else type(value)
    return str(named.__module__).partition(".")[0]


packages = Packages()
