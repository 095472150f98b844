"""From a catalog's scene or checkpoint to a live simulator or policy."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from refractal.catalog.schema import Checkpoint, Perturbation, Scene
from refractal.episode.adapter import Adapter, BatchAdapter, Placement
from refractal.episode.effect import ActionEffect, Effect, ObservationEffect, WorldEffect
from refractal.episode.lifting import Lifted
from refractal.errors import RefractalError, describe
from refractal.plugins import Plugins, import_target


def catalog_path(root: Path, text: str) -> Path:
    """A path as a catalog gives it, whichever system it was typed on."""
    return root / Path(text.replace("\\", "/")).expanduser()


def open_scene(scene: Scene, root: Path, plugins: Plugins, placement: Placement) -> BatchAdapter:
    engine = plugins.require("engines", scene.engine)
    target = scene.external.provider if scene.external else scene.adapter or engine.target
    cls = import_target(target)
    if not {Adapter, BatchAdapter} & set(getattr(cls, "__mro__", ())):
        raise RefractalError(f"{target} is not a subclass of refractal.Adapter or BatchAdapter")
    if scene.external:
        make = partial(cls, **scene.external.params)
    else:
        make = partial(cls, catalog_path(root, scene.model or ""), **scene.adapter_args)
    try:
        worlds = _construct(make, issubclass(cls, BatchAdapter), placement)
        if worlds.engine_version is None and engine.needs:
            worlds.engine_version = metadata.version(engine.needs[0])
    except Exception as error:
        raise RefractalError(f"scene {scene.id} cannot be opened: {describe(error)}") from error
    return worlds


def _construct(make: Any, batched: bool, placement: Placement) -> BatchAdapter:
    with ExitStack() as opened:
        if batched:
            worlds: BatchAdapter = make(placement=placement)
            opened.callback(worlds.close)
        else:
            adapters: list[Adapter] = []
            for _ in range(placement.width):
                adapters.append(make())
                opened.callback(adapters[-1].close)
            worlds = Lifted(adapters)
        if worlds.width != placement.width:
            raise RefractalError(f"it has {worlds.width} lanes, not {placement.width}")
        opened.pop_all()
    return worlds


def load_policy(
    checkpoint: Checkpoint, root: Path, make: Callable[[Any, str], Any] | None = None
) -> Any:
    """The policy gets an absolute path where there is such a file, and else the text as written."""
    path = catalog_path(root, checkpoint.path)
    try:
        cls, text = (
            import_target(checkpoint.server),
            str(path) if path.exists() else checkpoint.path,
        )
        policy = make(cls, text) if make else cls(text, **checkpoint.server_args)
    except Exception as error:
        message = f"checkpoint {checkpoint.id} cannot be loaded: {describe(error)}"
        raise RefractalError(message) from error
    if not (hasattr(policy, "act") or hasattr(policy, "act_batch")):
        raise RefractalError(
            f"checkpoint {checkpoint.id}: {checkpoint.server} needs a method"
            " act(observation, episode) or act_batch(observations, episodes)"
        )
    return policy


def load_effects(
    perturbations: Iterable[Perturbation], plugins: Plugins
) -> dict[str, type[Effect]]:
    classes = {
        name: plugins.load("effects", name) for name in {each.type for each in perturbations}
    }
    for name, cls in classes.items():
        if not {WorldEffect, ObservationEffect, ActionEffect} & set(getattr(cls, "__mro__", ())):
            raise RefractalError(
                f"effect {name} is no WorldEffect, ObservationEffect or ActionEffect"
            )
    return classes
