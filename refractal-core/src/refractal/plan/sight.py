"""Refusing a change to how a scene looks that no checkpoint is shown."""

import json
from collections.abc import Iterator

from refractal.catalog.loading import Catalog
from refractal.episode.effect import Capabilities
from refractal.plan.model import Experiment


def never_sent(catalog: Catalog, camera: str | None) -> list[str]:
    """The checkpoints whose interface leaves out this camera, or for None every camera."""
    return [
        checkpoint.id
        for checkpoint in catalog.run.checkpoints
        if (wanted := checkpoint.interface.cameras) is not None
        and (camera not in wanted if camera else not wanted)
    ]


def unseen_parameters(catalog: Catalog, experiment: Experiment) -> Iterator[str]:
    """Varying one would count a scenario several times, and pass for robustness to its looks."""
    definitions = {each.id: each for each in catalog.scenario_sets}
    for task in experiment.tasks:
        sets = experiment.sets_of(task)
        capabilities = experiment.scene_of(task).facts.capabilities_of(task) or {}
        for key in _unseen(catalog, capabilities):
            if not (using := [each for each in sets if key in json.loads(each.rows[0])]):
                continue
            if len({str(json.loads(row).get(key)) for each in sets for row in each.rows}) > 1:
                message = (
                    f"{key} varies, but no checkpoint is sent an image that shows it; check the"
                    " scene's cameras and each interface.cameras, or leave it out"
                )
                yield catalog.about(definitions[using[0].definition.id], "params", message)


def _unseen(catalog: Catalog, capabilities: Capabilities) -> list[str]:
    if (cameras := capabilities.get("cameras")) is None:
        return []
    unseen = [
        name
        for name, facts in cameras.items()
        if not facts.get("rendered", True)
        or len(never_sent(catalog, name)) == len(catalog.run.checkpoints)
    ]
    lights = capabilities.get("lights", ()) if len(unseen) == len(cameras) else ()
    return [*(f"{name}.fovy" for name in unseen), *(f"{name}.intensity" for name in lights)]
