"""`refractal check`: the adapter rules, on each scene of a catalog."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from refractal.api.simulator import Start
from refractal.catalog.loading import Catalog, load_catalog
from refractal.catalog.modules import importing_from
from refractal.catalog.scenarios import generate
from refractal.catalog.schema import Scene
from refractal.errors import RefractalError, did_you_mean
from refractal.loop.loop import start_of
from refractal.loop.opening import check_subclasses, open_scene
from refractal.loop.trial import Setup, Trial
from refractal.plugins import Plugins
from refractal.testing.checking import BUDGET, Verdict, check_subject, starts_of
from refractal.testing.lab import Subject


def check_catalog(
    folder: str | Path,
    *,
    scenes: Collection[str] = (),
    providers: Mapping[str, str] | None = None,
    budget: int = BUDGET,
    seed: int = 0,
    skip: Collection[str] = (),
    plugins: Plugins | None = None,
) -> Iterator[tuple[str, Verdict]]:
    """Each scene's id with each rule's verdict, as they come. It writes nothing."""
    catalog, plugins, providers = load_catalog(folder), plugins or Plugins(), providers or {}
    check_subclasses(catalog.scenes, providers)
    known = {scene.id: scene for scene in catalog.scenes}
    for name in set(scenes) - known.keys():
        raise RefractalError(f"the catalog has no scene {name}{did_you_mean(name, known)}")
    with importing_from(catalog.root):
        for scene in (known[name] for name in scenes or known):
            opener = partial(open_scene, scene, catalog.root, plugins)
            subject = Subject(
                open=partial(opener, subclass=providers.get(scene.id)),
                starts=starts_of(_starts(catalog, scene), seed),
                original=opener if scene.id in providers else None,
                scene=scene,
            )
            try:
                yield from ((scene.id, each) for each in check_subject(subject, budget, seed, skip))
            except RefractalError as error:
                raise RefractalError(f"scene {scene.id}: {error}") from error


def _starts(catalog: Catalog, scene: Scene) -> list[Start]:
    """Scenarios of its first set, in that set's first task."""
    for each in catalog.scenario_sets:
        if each.scene == scene.id and (tasks := catalog.tasks_of(each)):
            rows, setup = (
                generate(catalog, [each])[each.id],
                Setup(scene=scene, task=tasks[0], policy=None),
            )
            return [start_of(setup, Trial(params=row)) for row in _spread(rows)]
    raise RefractalError(
        f"scene {scene.id} has no scenario set with a task, so nothing to start from"
    )


def _spread(rows: Sequence[str]) -> list[str]:
    """The first, middle and last, and others until each parameter that varies has two values."""
    chosen, first = [rows[i] for i in (0, len(rows) // 2, -1)], json.loads(rows[0])

    def varied_in(row: str) -> set[str]:
        params = json.loads(row)
        return {name for name, value in first.items() if params.get(name, value) != value}

    constant = set(first).difference(*map(varied_in, chosen))
    for row in rows:
        if not constant:
            break
        if varied := constant & varied_in(row):
            constant -= varied
            chosen.append(row)
    return chosen
