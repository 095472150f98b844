"""What a server asks of its scene, and the names under which it wants an observation."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from refractal.api.observation import Observation
from refractal.api.simulator import BatchAdapter
from refractal.errors import RefractalError, did_you_mean
from refractal.loop.acting import wanted_images
from refractal.loop.trial import Setup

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


_ACTION = "action."
_BUDGETS = ("max_episode_steps", "ep_len")
# Unless the scene has a setting for these, its observations tell.
_SENT = ("send_state", "send_wrist_image")


def requests_in(settings: Mapping[str, Any], actions: Mapping[str, str]) -> dict[str, Any]:
    """vla-eval's `observation_params`, and the format of each part of the action that has one."""
    formats = {_ACTION + part: name for part, name in actions.items() if name != "raw"}
    return {**settings, **formats}


def granted(setup: Setup, worlds: BatchAdapter, wants: Mapping[str, Any], name: str) -> Setup:
    """`setup` with an interface under which the scene does what the server asks."""
    scene, wants = setup.scene, _heeded(setup, wants)
    interface, settings = worlds.meet_requests(wants, setup.interface)
    arguments = scene.external.params if scene.external else scene.adapter_args
    settings = {**dict.fromkeys(_BUDGETS, setup.task.max_steps), **arguments, **settings}
    for key, value in wants.items():
        if key in settings:
            has = settings[key]
            if key in _SENT and not value:
                continue
            if value == has or (isinstance(has, frozenset) and value in has):
                continue
            problem = f"has {' or '.join(sorted(has)) if isinstance(has, frozenset) else has}"
        elif value is None or value is False or key in _SENT or key.startswith(_ACTION):
            continue
        else:
            problem = "has no such setting"
        raise _refusal(name, setup, key, value, problem)
    return attrs.evolve(setup, interface=interface)


def refuse_unsent(setup: Setup, worlds: BatchAdapter, wants: Mapping[str, Any], name: str) -> None:
    """The first of `worlds` must have been reset."""
    if not (asked := [key for key in _SENT if _heeded(setup, wants).get(key)]):
        return
    observation = worlds.observe_batch(np.zeros(1, np.intp))
    images = wanted_images(observation.get("images", {}), setup.interface)
    has_state = any(np.size(observation.get(key, ())) for key in ("states", "state"))
    has_wrist = len(images) > 1 or any("wrist" in camera for camera in images)
    for key, is_sent, missing in zip(
        _SENT, (has_state, has_wrist), ("state", "second camera"), strict=True
    ):
        if key in asked and not is_sent:
            raise _refusal(name, setup, key, True, f"sends it no {missing}")


def _heeded(setup: Setup, wants: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in wants.items() if key not in (setup.interface.ignore or ())}


def _refusal(name: str, setup: Setup, key: str, value: Any, problem: str) -> RefractalError:
    place = "external.params" if setup.scene.external else "adapter_args"
    return RefractalError(
        f"the server of {name} asks for {key}={value}, but scene {setup.scene.id} {problem}. Make"
        f" the scene's {place}, the task or the checkpoint's interface agree with it. If the model"
        f" is right without that, add `ignore: [{key}]` to the checkpoint's interface"
    )
