"""Names that must be unique, and names that must refer to something.

These checks read the documents' raw data, so that a fault in one field hides none of them.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from refractal.catalog.document import Document, Where
from refractal.errors import did_you_mean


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
