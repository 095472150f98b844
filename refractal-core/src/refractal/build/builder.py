"""`refractal build`: probe every scene, pin the weights, and write the lock."""

import json
import logging
import re
from collections.abc import Collection, Mapping
from contextlib import closing
from pathlib import Path

import attrs

from refractal import formats
from refractal.api.simulator import Placement
from refractal.build.fingerprints import (
    file_problems,
    filter_inputs,
    identify_scene,
    model_file,
    model_hash,
    nearest_file,
    pin_weights,
)
from refractal.build.lock import LOCK_NAME, FilterFacts, Lock, SceneFacts, read_lock, write_lock
from refractal.build.measuring import measure_scene
from refractal.build.probing import (
    apply_filter,
    identify_tasks,
    idle_setup,
    record_capabilities,
    rehearse_scene,
)
from refractal.build.trust import catalog_origin, code_key, remember, words_of
from refractal.catalog.document import Block, Document, parse_document
from refractal.catalog.loading import Catalog, load_catalog
from refractal.catalog.modules import catalog_path, importing_from
from refractal.catalog.resolution import check_names
from refractal.catalog.scenarios import generate, without
from refractal.catalog.schema import ResourceShape, Scene, Task
from refractal.errors import CatalogError, RefractalError, refusing_faults
from refractal.hashing import digest
from refractal.isolation.tracing import Trace, Tracer
from refractal.loop.opening import check_subclasses, open_scene
from refractal.plugins import Plugins

log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class Build:
    """What `build_catalog` found. Each mapping is by the id of a scene, set or checkpoint."""

    lock_path: str
    scene_hashes: dict[str, str]
    scenarios: dict[str, int]
    dropped: dict[str, int]
    weights: dict[str, str | None]
    measured: dict[str, ResourceShape]


def build_catalog(
    folder: str | Path,
    *,
    measure: bool = False,
    providers: Mapping[str, str] | None = None,
    plugins: Plugins | None = None,
) -> Build:
    """Write `build.lock` and stamp scenes.yaml, or raise with every fault and write nothing.

    `providers` has, by scene id, a subclass to probe in place of the scene's provider.
    """
    catalog, plugins = load_catalog(folder), plugins or Plugins()
    check_subclasses(catalog.scenes, providers := providers or {})
    problems, absent = check_names(catalog, plugins)
    if problems := [*file_problems(catalog), *problems]:
        raise CatalogError(problems)
    lock = Lock(scenes={}, filters={}, weights=_weights(catalog))
    # A run in this process will find these modules imported, and must know what they read.
    trace = Tracer(catalog.root).trace("", "the build")
    with importing_from(catalog.root), trace.loading(()):
        rows = generate(catalog, catalog.scenario_sets)
        for scene in catalog.scenes:
            try:
                problems += _probe(
                    catalog, scene, providers.get(scene.id), plugins, absent, rows, lock
                )
            except CatalogError as error:
                problems += error.problems
            except RefractalError as error:
                key = "external" if scene.external else "adapter" if scene.adapter else "model"
                problems.append(catalog.about(scene, key, str(error)))
        if problems:
            raise CatalogError(problems)
        measured = _measure(catalog, rows, providers, plugins) if measure else {}
    _write(catalog, lock)
    _remember(catalog, lock, rows, trace)
    return Build(
        lock_path=str(catalog.root / LOCK_NAME),
        scene_hashes={name: digest(facts.identity) for name, facts in lock.scenes.items()},
        scenarios={name: len(kept) for name, kept in rows.items()},
        dropped={name: len(facts.dropped) for name, facts in lock.filters.items()},
        weights={c.id: lock.weights[c.path] for c in catalog.run.checkpoints},
        measured=measured,
    )


@refusing_faults()
def _probe(
    catalog: Catalog,
    scene: Scene,
    subclass: str | None,
    plugins: Plugins,
    absent: Collection[str],
    rows: dict[str, list[str]],
    lock: Lock,
) -> list[str]:
    """Add the scene and its filters to `lock`, and take what they drop out of `rows`."""
    with closing(open_scene(scene, catalog.root, plugins, Placement(), subclass)) as worlds:
        identity = identify_scene(
            catalog.root, scene, worlds.engine_version, worlds.referenced_files()
        )
        lock.scenes[scene.id] = facts = SceneFacts(
            identity=identity,
            model_file=model_file(catalog.root, scene),
            starts_belong_to_task=worlds.starts_belong_to_task,
            capabilities=(
                None
                if scene.external
                else record_capabilities(catalog, scene, worlds, rows, plugins)
            ),
            conventions={field: tuple(names) for field, names in worlds.conventions.items()},
            tasks=identify_tasks(catalog, scene, worlds, rows) if scene.external else {},
            probed_with=subclass,
        )

        def visit(task: Task) -> None:
            if task.id in facts.tasks:
                found = record_capabilities(catalog, scene, worlds, rows, plugins, task)
                facts.tasks[task.id] = attrs.evolve(facts.tasks[task.id], capabilities=found)

        for each in catalog.scenario_sets:
            if each.scene == scene.id and each.filter and (tasks := catalog.tasks_of(each)):
                if facts.starts_belong_to_task and len(tasks) > 1:
                    message = "each task here has its own start states, so give each its own set"
                    raise CatalogError([catalog.about(each, "filter", message)])
                block = idle_setup(worlds, scene, tasks[0])
                dropped = apply_filter(catalog, each, worlds, block, rows[each.id])
                inputs = filter_inputs(catalog, each, facts, rows[each.id])
                lock.filters[each.id] = FilterFacts(inputs=inputs, dropped=dropped)
                rows[each.id] = without(rows[each.id], dropped)
        return list(rehearse_scene(catalog, scene, worlds, rows, absent, visit))


def _weights(catalog: Catalog) -> dict[str, str | None]:
    earlier = read_lock(catalog.root)
    weights: dict[str, str | None] = {}
    for checkpoint in {c.path: c for c in catalog.run.checkpoints}.values():
        path = checkpoint.path
        weights[path] = pin_weights(catalog.root, path)
        if weights[path] is None:
            weights[path] = earlier.weights.get(path) if earlier else None
            effect = (
                "its locked digest is kept" if weights[path] else "a change there will go unseen"
            )
            message = f"no weights found at {path}, so {effect}"
            message += nearest_file(catalog_path(catalog.root, path))
            log.warning("%s", catalog.about(checkpoint, "path", message))
    return weights


def _measure(
    catalog: Catalog, rows: dict[str, list[str]], providers: Mapping[str, str], plugins: Plugins
) -> dict[str, ResourceShape]:
    samples = {
        s.scene: (task, rows[s.id]) for s in catalog.scenario_sets for task in catalog.tasks_of(s)
    }
    return {
        scene.id: measure_scene(
            catalog, scene, *samples[scene.id], plugins, providers.get(scene.id)
        )
        for scene in catalog.scenes
        if scene.id in samples
    }


def _remember(catalog: Catalog, lock: Lock, rows: dict[str, list[str]], trace: Trace) -> None:
    """Results of these scenes can then be replayed from this folder, wherever they were made."""
    modules = {
        path.relative_to(catalog.root).as_posix(): content
        for path, content in trace.files()
        if path.suffix == ".py" and catalog.root in path.parents
    }
    for scene in catalog.scenes:
        facts = lock.scenes[scene.id]
        sets = (each.id for each in catalog.scenario_sets if each.scene == scene.id)
        words = words_of(catalog.tasks, (row for name in sets for row in rows[name]))
        origin = catalog_origin(catalog.root, facts.probed_with, words)
        remember(code_key(scene, facts, facts.probed_with), attrs.evolve(origin, modules=modules))


def _write(catalog: Catalog, lock: Lock) -> None:
    document = catalog.documents["scenes"]
    values = {
        name: {
            "engine_version": facts.identity.get("engine_version"),
            "model_hash": model_hash(facts.identity),
        }
        for name, facts in lock.scenes.items()
    }
    formats.write_file(catalog.root / document.name, stamp(document, values))
    write_lock(catalog.root, lock)


_LINE_END = re.compile(r"[\r\n]|\Z")


def stamp(document: Document, values: Mapping[str, Mapping[str, str | None]]) -> bytes:
    """The file with each scene's keys, by scene id, set to these values."""
    edits = [
        _edit(document.text, scene, key, json.dumps(value))
        for scene in document.data["scenes"]
        for key, value in values[scene["id"]].items()
        # A value that comes through `<<` would change with the scene that it comes from.
        if scene.get(key) != value or (value and key not in scene.written)
    ]
    text = document.text
    # From the end, so that positions hold and keys added at one place keep their order.
    for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
        text = text[:start] + new + text[end:]
    expected = [{**scene, **values[scene["id"]]} for scene in document.data["scenes"]]
    try:
        written = parse_document(document.name, text).data["scenes"]
    except CatalogError:
        written = []
    if [_set_keys(scene) for scene in written] != [_set_keys(scene) for scene in expected]:
        wanted = json.dumps(values)
        message = f"laid out in a way that build cannot edit safely; write these yourself: {wanted}"
        raise CatalogError([document.at(("scenes",), message)])
    return text.encode("utf-8")


def _set_keys(scene: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in scene.items() if value is not None}


def _edit(text: str, scene: Block, key: str, value: str) -> tuple[int, int, str]:
    if key in scene.written:
        key_event, old = scene.written[key]
        if getattr(old, "value", None) == "" and not old.style:
            after_colon = text.index(":", key_event.end_mark.index) + 1
            return after_colon, after_colon, f" {value}"
        return old.start_mark.index, old.end_mark.index, value
    key_event, neighbour = next(
        scene.written[name] for name in ("engine", "id", *scene.written) if name in scene.written
    )
    if scene.flow:
        end = neighbour.end_mark.index
        return end, end, f", {json.dumps(key) if key_event.style else key}: {value}"
    line_end = next(_LINE_END.finditer(text, neighbour.end_mark.index))
    newline = "\r\n" if "\r\n" in text else "\n"
    indent = " " * key_event.start_mark.column
    return line_end.start(), line_end.start(), f"{newline}{indent}{key}: {value}"
