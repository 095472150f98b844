"""Where an import leads, and which modules an imported package brought with it."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from refractal.errors import OUR_PACKAGES
from refractal.isolation.files import absolute, digest_of, is_own, own_file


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


def own_place(top: str, search_path: Sequence[str]) -> str | None:
    place = place_of(top, search_path)
    return place if place and place != top and is_own(place) else None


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
