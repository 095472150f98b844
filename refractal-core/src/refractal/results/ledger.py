"""The results' record of the files that their episodes loaded, and what a change to one means."""

from collections.abc import Collection
from pathlib import Path

import attrs
import polars as pl

from refractal.catalog.modules import catalog_path
from refractal.errors import RefractalError
from refractal.hashing import digest_text
from refractal.isolation.files import ABSENT, digest_of, listing_of
from refractal.isolation.loaded import ANSWERS, IMPORT, Loaded
from refractal.isolation.tracing import Tracer
from refractal.results.seals import encode_sealed, read_record
from refractal.results.store import Store

FOLDER = "loaded"
OWNERS = ("scene_hash", "task_hash", "checkpoint_hash")


class Ledger:
    """Like parts, its files never change. Workers that load the same files write the same one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: set[str] = set()
        self._loaded = Loaded()

    def read(self) -> Loaded:
        remedy = "the episodes cannot be vouched for without it, so start afresh with -o NEW_FOLDER"
        for name in self._store.names(FOLDER):
            if name.endswith(".json") and name not in self._read:
                if (record := read_record(self._store, name, Loaded, remedy)) is None:
                    raise RefractalError(f"{self._store / name}: cannot be read; {remedy}")
                self._loaded |= record
                self._read.add(name)
        return self._loaded

    def add(self, loaded: Loaded) -> None:
        if news := loaded - self._loaded:
            self._write(news)
            self._loaded |= news

    def _write(self, loaded: Loaded) -> str:
        content = encode_sealed(
            {key: sorted(v) for key, v in attrs.asdict(loaded, recurse=False).items()}
        )
        self._store.write(name := f"{FOLDER}/{digest_text(content.decode())}.json", content)
        return name

    def admit(self, loaded: Loaded, elsewhere: Collection[str]) -> None:
        """Called before episodes are stored, with all that they may have loaded."""
        if (loaded - self._loaded).read and (names := (self.read() | loaded).conflicts(elsewhere)):
            raise RefractalError(
                f"{listed(names)} changed while the run was using it, so the episodes since then"
                " were not stored; run the whole plan again, which plays anew those that are stale"
            )
        self.add(loaded)

    def replace(self, loaded: Loaded) -> None:
        """Of all that `read` has found."""
        name = self._write(loaded)
        for earlier in self._read - {name}:
            self._store.remove(earlier)
        self._read, self._loaded = {name}, loaded


def listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def changed_on_disk(
    loaded: Loaded, root: Path, elsewhere: Collection[str], is_remote: bool = False
) -> dict[str, set[str]]:
    """The names of the files that are no longer as they were loaded, by owner.

    This machine cannot speak for the owners in `elsewhere`, nor for a remote worker's own files.
    """
    tracer = Tracer(root)
    found: dict[str, set[str]] = {}
    for owner, name, digest in loaded.counting():
        if owner in elsewhere or name.startswith(ANSWERS):
            continue
        if name.startswith(IMPORT):
            lead = tracer.lead_of(name.removeprefix(IMPORT))
            is_same = is_remote or (owner, name, lead) in loaded.read
        else:
            path, is_made = catalog_path(root, name), name in loaded.created
            now = listing_of(path) if name.endswith("/") else digest_of(path)
            is_same = now == digest or (now == ABSENT and (is_remote or is_made))
            is_same |= is_made and (digest == ABSENT or (owner, name, now) in loaded.read)
        if not is_same:
            found.setdefault(owner, set()).add(name)
    return found


def changed_inside(loaded: Loaded, root: Path, elsewhere: Collection[str] = ()) -> set[str]:
    """Those that a catalog's folder, or a copy of one, should have and has not."""
    names = set().union(*changed_on_disk(loaded, root, elsewhere).values())
    return {name for name in names if not name.startswith(("/", "~", IMPORT))}


def changed_since(earlier: Loaded, now: Loaded) -> dict[str, set[str]]:
    """The same, going by what has just been loaded again."""
    digests = {(owner, name): digest for owner, name, digest in now.read}
    found: dict[str, set[str]] = {}
    both = attrs.evolve(earlier | now, read=earlier.read)
    for owner, name, digest in both.counting():
        is_comparable = not (name.startswith(IMPORT) or name in both.created)
        if is_comparable and digests.get((owner, name), digest) != digest:
            found.setdefault(owner, set()).add(name)
    return found


def played_by(owners: Collection[str]) -> pl.Expr:
    hashes = pl.Series(sorted(owners), dtype=pl.String).implode()
    return pl.any_horizontal(pl.col(OWNERS).is_in(hashes))
