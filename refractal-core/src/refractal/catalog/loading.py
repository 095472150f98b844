"""A folder of five files as one `Catalog`, whose names are unique and refer to something.

Names are checked in the documents' raw data, so that a fault in one field hides none of them.
"""

import difflib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from refractal.catalog.document import Document, Where, read_document
from refractal.catalog.schema import (
    API_VERSION,
    FILES,
    HardwareProfile,
    Run,
    ScenarioSet,
    Scene,
    Task,
)
from refractal.catalog.structuring import structure
from refractal.errors import CatalogError, RefractalError, did_you_mean


def _find(data: Any, pattern: str, where: Where = ()) -> Iterator[tuple[Where, Any]]:
    """The values at a dotted path in which `*` is every item of a list."""
    step, _, rest = pattern.partition(".")
    if not step:
        yield where, data
    elif step == "*" and isinstance(data, list):
        for index, item in enumerate(data):
            yield from _find(item, rest, (*where, index))
    elif isinstance(data, dict) and step in data:
        yield from _find(data[step], rest, (*where, step))


def _names(data: Any, pattern: str, where: Where = ()) -> Iterator[tuple[Where, str]]:
    return ((at, name) for at, name in _find(data, pattern, where) if isinstance(name, str))


# The file, the entries that each have their own names, and those names.
_UNIQUE = (
    ("scenes", "", "scenes.*.id"),
    ("scenes", "scenes.*", "resource_shape.*.hardware_profile"),
    ("scenes", "scenes.*", "metrics.*.produces.*"),
    ("tasks", "", "tasks.*.id"),
    ("tasks", "tasks.*", "phases.*.name"),
    ("scenarios", "", "scenario_sets.*.id"),
    ("run", "", "run.checkpoints.*.id"),
    ("hardware", "", "hardware_profiles.*.id"),
    ("hardware", "hardware_profiles.*", "devices.*.id"),
)

# The file and field that refer, then the file, list and kind of entry that they refer to.
_REFERENCES = (
    ("tasks", "tasks.*.scene", "scenes", "scenes", "scene"),
    ("scenarios", "scenario_sets.*.scene", "scenes", "scenes", "scene"),
    ("scenarios", "scenario_sets.*.tasks.*", "tasks", "tasks", "task"),
    ("run", "run.scenario_sets.*", "scenarios", "scenario_sets", "scenario set"),
    (
        "scenes",
        "scenes.*.resource_shape.*.hardware_profile",
        "hardware",
        "hardware_profiles",
        "hardware profile",
    ),
)


def check_references(documents: Mapping[str, Document]) -> Iterator[str]:
    """`documents` is by file stem, and lacks the files that could not be parsed."""
    for stem, scope, pattern in _UNIQUE:
        if document := documents.get(stem):
            yield from _repeats(document, scope, pattern)
    for stem, pattern, other, listing, noun in _REFERENCES:
        if stem in documents and (known := _entries(documents.get(other), listing)):
            for where, name in _names(documents[stem].data, pattern):
                if name not in known:
                    message = f"unknown {noun} {name}{did_you_mean(name, known)}"
                    yield documents[stem].at(where, message)
    scenes = _entries(documents.get("scenes"), "scenes")
    if "tasks" in documents:
        yield from _unproduced_metrics(documents["tasks"], scenes)
    if "scenarios" in documents:
        tasks = _entries(documents.get("tasks"), "tasks")
        yield from _foreign_tasks(documents["scenarios"], scenes, tasks)


def _entries(document: Document | None, listing: str) -> dict[str, Any]:
    found = _find(document.data, f"{listing}.*") if document else ()
    return {name: entry for _, entry in found for _, name in _names(entry, "id")}


def _repeats(document: Document, scope: str, pattern: str) -> Iterator[str]:
    for start, entry in _find(document.data, scope):
        first: dict[str, Where] = {}
        for where, name in _names(entry, pattern, start):
            if first.setdefault(name, where) != where:
                yield document.at(where, f"{name} is also {'.'.join(map(str, first[name]))}")


def _scene_of(entry: Any, scenes: Collection[str]) -> str | None:
    return next((name for _, name in _names(entry, "scene") if name in scenes), None)


def _unproduced_metrics(tasks: Document, scenes: Mapping[str, Any]) -> Iterator[str]:
    for start, task in _find(tasks.data, "tasks.*"):
        if scene := _scene_of(task, scenes):
            produced = [name for _, name in _names(scenes[scene], "metrics.*.produces.*")]
            for where, name in _names(task, "success.all_of.*.metric", start):
                if name not in produced:
                    hint = did_you_mean(name, produced)
                    yield tasks.at(where, f"no extractor of scene {scene} produces {name}{hint}")


def _foreign_tasks(
    sets: Document, scenes: Collection[str], tasks: Mapping[str, Any]
) -> Iterator[str]:
    for start, entry in _find(sets.data, "scenario_sets.*"):
        scene = _scene_of(entry, scenes)
        for where, name in _names(entry, "tasks.*", start):
            home = _scene_of(tasks.get(name), scenes)
            if scene and home and home != scene:
                yield sets.at(where, f"task {name} runs on scene {home}, not on {scene}")


_STEMS = {key: stem for stem, (key, _) in FILES.items()}


@attrs.frozen(kw_only=True)
class Catalog:
    root: Path
    documents: Mapping[str, Document]
    scenes: tuple[Scene, ...]
    tasks: tuple[Task, ...]
    scenario_sets: tuple[ScenarioSet, ...]
    run: Run
    hardware_profiles: tuple[HardwareProfile, ...]

    def at(self, where: Where, message: str) -> str:
        """`message` behind the file, line and dotted path of a field."""
        return self.documents[_STEMS[str(where[0])]].at(where, message)

    def where(self, entry: object) -> Where:
        """The path of a scene, task, scenario set, checkpoint or hardware profile."""
        lists: dict[tuple[str, ...], tuple[object, ...]] = {
            ("scenes",): self.scenes,
            ("tasks",): self.tasks,
            ("scenario_sets",): self.scenario_sets,
            ("run", "checkpoints"): self.run.checkpoints,
            ("hardware_profiles",): self.hardware_profiles,
        }
        return next(
            (*path, index)
            for path, entries in lists.items()
            for index, candidate in enumerate(entries)
            if candidate is entry
        )

    def about(self, entry: object, key: str, message: str) -> str:
        """`at`, for one field of an entry."""
        return self.at((*self.where(entry), key), message)

    def tasks_of(self, scenario_set: ScenarioSet) -> list[Task]:
        named = scenario_set.tasks
        return [
            t for t in self.tasks if t.scene == scenario_set.scene and (not named or t.id in named)
        ]

    def selected_sets(self) -> list[ScenarioSet]:
        named = self.run.scenario_sets
        return [s for s in self.scenario_sets if not named or s.id in named]


def load_catalog(folder: str | Path) -> Catalog:
    """Read and check all five files, or raise one `CatalogError` with every fault."""
    root = Path(folder).expanduser().resolve()
    if not root.is_dir():
        raise RefractalError(f"{folder}: not a folder; a catalog is a folder of five YAML files")
    files = [path for path in sorted(root.iterdir()) if path.suffix.lower() in (".yaml", ".yml")]
    if not any(path.stem.lower() in FILES for path in files):
        raise RefractalError(f"{root}: no catalog here; `refractal init DIR` writes one")
    documents: dict[str, Document] = {}
    content: dict[str, Any] = {}
    problems: list[str] = []
    for stem, (key, kind) in FILES.items():
        try:
            documents[stem] = _read(stem, files)
            content[key] = _content(documents[stem], key, kind)
        except CatalogError as error:
            problems += error.problems
    problems += check_references(documents)
    if problems:
        raise CatalogError(problems)
    return Catalog(root=root, documents=documents, **content)


def _read(stem: str, files: list[Path]) -> Document:
    found = [path for path in files if path.stem.lower() == stem]
    if not found:
        alike = difflib.get_close_matches(stem, {path.stem for path in files} - set(FILES), 1, 0.8)
        names = [path.name for path in files if path.stem in alike]
        remedy = f"rename {names[0]}" if names else f"a catalog has {', '.join(FILES)}"
        raise CatalogError([f"{stem}.yaml: missing; {remedy}"])
    if len(found) > 1:
        raise CatalogError([f"{found[0].name}: {found[1].name} is here too; keep one of them"])
    return read_document(found[0])


def _content(document: Document, key: str, kind: Any) -> Any:
    data = document.data
    if not isinstance(data, dict):
        raise CatalogError([document.at((), f"expected the keys apiVersion and {key}")])
    faults: list[tuple[Where, str]] = [
        ((name,), f"unknown key{did_you_mean(name, ['apiVersion', key])}")
        for name in data
        if name not in ("apiVersion", key)
    ]
    if data.get("apiVersion") != API_VERSION:
        faults.append((("apiVersion",), f"must be {API_VERSION}"))
    if data.get(key) is None:
        faults.append(((key,), "required, but missing or empty"))
    else:
        value, more = structure(data[key], kind, (key,))
        faults += more
    if faults or document.problems:
        raise CatalogError([*document.problems, *(document.at(*fault) for fault in faults)])
    return value
