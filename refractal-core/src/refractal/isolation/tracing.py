"""What each scene and checkpoint in this process has loaded, and whether they got in each
other's way."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from itertools import takewhile
from pathlib import Path
from typing import Any

from refractal.catalog.modules import is_local
from refractal.isolation.files import (
    ABSENT,
    absolute,
    digest_of,
    given_search_path,
    is_own,
    listing_of,
    name_of,
    named_paths,
    own_file,
    packages,
    place_of,
)
from refractal.isolation.listening import WORKING_FOLDER, here, listen, telling
from refractal.isolation.loaded import IMPORT, Loaded


class Trace:
    """One scene's, task's or checkpoint's part. `folders` are those that it put on `sys.path`."""

    def __init__(self, tracer: "Tracer", label: str, is_policy: bool) -> None:
        self._tracer, self.label, self.is_policy = tracer, label, is_policy
        self.read: set[tuple[Path, str]] = set()
        self.written: set[Path] = set()
        self.created: set[Path] = set()
        self.listed: set[tuple[Path, str]] = set()
        # The revision to load of each hub id.
        self.revisions: dict[str, str] = {}
        self.tops: set[str] = set()
        self.folders: set[str] = set() if is_policy else tracer.scenes_folders
        self.settings: dict[str, object] = {}
        self.on_log: Callable[[Path], object] = bool
        # Files that were opened to read and write, as they were then.
        self._writable: dict[Path, str] = {}

    @contextmanager
    def loading(self, arguments: Any) -> Iterator[None]:
        """Compiled code opens files unseen, so those that `arguments` name count as read."""
        named = {path for path in named_paths(arguments, self._tracer.root) if is_own(str(path))}
        self.read |= (before := {(path, digest_of(path)) for path in named})
        try:
            with telling(self):
                yield
        finally:
            self._tracer.notice_folders(self)
            self.written |= {path for path, digest in before if digest_of(path) != digest}

    def reads(self, path: Path, may_write: bool = False) -> None:
        if path in self.written:
            return
        self.read.add((path, digest := digest_of(path)))
        if may_write:
            self._writable.setdefault(path, digest)
        for top in here.importing[-1:]:
            packages.read[top][path] = digest

    def writes(self, path: Path, appends: bool = False) -> None:
        if path in self.written:
            return
        is_new = not os.path.lexists(path)
        if is_new or appends:
            self.on_log(path)
        (self.created if is_new and not appends else self.written).add(path)

    def lists(self, folder: Path) -> None:
        """Others add to the catalog's folder and to the working one all the time."""
        if not any(each.is_relative_to(folder) for each in (self._tracer.root, Path.cwd())):
            self.listed.add((folder, listing_of(folder)))

    def imports(self, top: str) -> None:
        self._tracer.notice_folders(self)
        if top not in self.tops:
            self.tops.add(top)
            self._tracer.check_import(self, top)

    def sets(self, setting: str, value: object) -> None:
        self.settings[setting] = value

    def files(self) -> set[tuple[Path, str]]:
        """With those that its packages read when they were first imported, by whomever."""
        self.written |= {
            path
            for path, digest in self._writable.copy().items()
            if path not in self.written and digest_of(path) != digest
        }
        reached = packages.reached([*self.tops])
        return self.read.copy().union(*(packages.read.get(t, {}).copy().items() for t in reached))


class Tracer(MetaPathFinder):
    """`traces` are by hash. `collisions` says how one's code has met another's."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.traces: dict[str, Trace] = {}
        self.collisions: list[str] = []
        self.scenes_folders = packages.folders.intersection(sys.path)
        self.search_path = given_search_path()
        self._before = self._seen = list(sys.path)
        self._folder, self._environment = Path.cwd(), dict(os.environ)
        # Where each top-level import led when it was made.
        self._places: dict[str, str | None] = {}
        self._leads: dict[str, str] = {}

    def trace(self, owner: str, label: str, is_policy: bool = False) -> Trace:
        listen()
        return self.traces.setdefault(owner, Trace(self, label, is_policy))

    @contextmanager
    def active(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.undo()

    def undo(self) -> None:
        """Take the policies' own folders off `sys.path`, and forget the modules found in them."""
        added = {f for t in self.traces.values() if t.is_policy for f in t.folders}
        if added := {folder for folder in added if is_own(absolute(folder))}:
            sys.path[:] = [
                *self._before,
                *(f for f in sys.path if f not in (*added, *self._before)),
            ]
            packages.folders -= added.difference(sys.path)
            places = {top: place for top, place in self._places.items() if place and is_own(place)}
            tops = {top for top, place in places.items() if place != place_of(top, sys.path)}
            for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
                del sys.modules[name]

    def undo_settings(self) -> None:
        """Those of the policies, which a new process would inherit."""
        for name in {name for t in self.traces.values() if t.is_policy for name in t.settings}:
            if name == WORKING_FOLDER:
                os.chdir(self._folder)
            elif name in self._environment:
                os.environ[name] = self._environment[name]
            else:
                os.environ.pop(name, None)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        trace = here.listener
        return self._ahead(trace, fullname) if path is None and isinstance(trace, Trace) else None

    def _ahead(self, trace: Trace, top: str) -> ModuleSpec | None:
        """A folder that code puts first on `sys.path` comes before the catalog's, as in Python."""
        if not (trace.folders and is_local(self.root, top)):
            return None
        spec = PathFinder.find_spec(
            top, [*takewhile(trace.folders.__contains__, self._view(trace))]
        )
        return spec if spec and spec.has_location else None

    def _view(self, trace: Trace) -> list[str]:
        """`sys.path` without what others have added."""
        return [
            folder for folder in sys.path if folder in trace.folders or folder in self.search_path
        ]

    def notice_folders(self, trace: Trace) -> None:
        if sys.path != self._seen:
            now = list(sys.path)
            trace.folders |= {f for f in now if now.count(f) > self._seen.count(f)}
            packages.folders |= {f for f in now if f not in self._seen and is_own(absolute(f))}
            self._seen = now

    def check_import(self, trace: Trace, top: str) -> None:
        """Whether it gets the module that it would get in a process of its own."""
        module, ahead, view = sys.modules.get(top), self._ahead(trace, top), self._view(trace)
        if module and top not in self._places and not own_file(module):
            return
        wanted = absolute(str(ahead.origin)) if ahead else place_of(top, view)
        if module:
            given = own_file(module) or self._places[top]
        else:
            given = wanted if ahead or view == sys.path else place_of(top, sys.path)
            self._places[top] = given
        if wanted and given and is_own(given) and Path(wanted).resolve() != Path(given).resolve():
            self.collisions.append(
                f"{trace.label} imports {top} from {name_of(Path(wanted), self.root)}, but in its"
                f" process that name means {name_of(Path(given), self.root)}"
            )

    def size(self) -> int:
        """It grows whenever `loaded` may have."""
        traces = [*self.traces.values()]
        return sum(len(s) for t in traces for s in (t.read, t.written, t.created, t.listed, t.tops))

    def loaded(self) -> Loaded:
        read, written, created = set(), set(), set()
        name = partial(name_of, root=self.root)
        for owner, trace in list(self.traces.items()):
            read |= {(owner, name(path), digest) for path, digest in trace.files()}
            read |= {(owner, f"{name(path)}/", digest) for path, digest in [*trace.listed]}
            tops = packages.reached([*trace.tops])
            read |= {(owner, IMPORT + top, self.lead_of(top)) for top in tops}
            written |= set(map(name, [*trace.written]))
            created |= set(map(name, [*trace.created]))
        return Loaded(frozenset(read), frozenset(written), frozenset(created))

    def lead_of(self, top: str) -> str:
        """Where `PYTHONPATH` or an editable install sends an import, if one does."""
        if top not in self._leads:
            place = None if is_local(self.root, top) else place_of(top, self.search_path)
            is_led = place and place != top and is_own(place)
            self._leads[top] = name_of(Path(str(place)), self.root) if is_led else ABSENT
        return self._leads[top]
