"""The names under which a server wants an observation, and gives its actions."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from refractal import Observation, RefractalError, did_you_mean

_OPENPI_FIELDS = {"states": "observation/state", "task_description": "prompt"}
_OPENPI_CAMERAS = ("observation/image", "observation/wrist_image")


def for_vla_eval(observation: Observation, keys: Mapping[str, str]) -> dict[str, Any]:
    """Images stay together under `images`."""
    if not keys:
        return observation
    fields, images = _split(observation, keys)
    cameras = {f"images.{camera}": camera for camera in observation.get("images", ())}
    return {**_renamed(fields, keys), "images": _renamed(images, {**cameras, **keys})}


def for_openpi(observation: Observation, keys: Mapping[str, str]) -> dict[str, Any]:
    """One flat map. The first two cameras have the names that openpi's LIBERO policies use."""
    fields, images = _split(observation, keys)
    names = {**_OPENPI_FIELDS, **dict(zip(images, _OPENPI_CAMERAS, strict=False)), **keys}
    for camera in images.keys() - names.keys():
        raise RefractalError(f"{camera} needs its name on the server in interface.keys")
    return _renamed(fields | images, names)


def actions_in(reply: Any, keys: Mapping[str, str]) -> Any:
    wanted = [keys["actions"]] if "actions" in keys else ["actions", "action"]
    found = list(map(str, reply)) if isinstance(reply, dict) else []
    for name in wanted:
        if name in found:
            return reply[name]
    raise RefractalError(f"the reply has no {wanted[0]}{did_you_mean(wanted[0], found)}")


def _split(
    observation: Observation, keys: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    fields = {key: value for key, value in observation.items() if key != "images"}
    images = {f"images.{name}": image for name, image in observation.get("images", {}).items()}
    for key in keys.keys() - {*fields, *images, "actions"}:
        hint = did_you_mean(key, [*fields, *images])
        raise RefractalError(f"interface.keys names {key}, which is not observed{hint}")
    return fields, images


def _renamed(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    renamed = {names.get(key, key): value for key, value in values.items()}
    if len(renamed) < len(values):
        ((name, _),) = Counter(names.get(key, key) for key in values).most_common(1)
        raise RefractalError(f"interface.keys gives two fields the name {name}")
    return renamed
