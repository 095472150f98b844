"""A folder of five files as one checked `Catalog`."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from refractal.catalog.document import Document, Where, read_document
from refractal.catalog.references import check_references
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
