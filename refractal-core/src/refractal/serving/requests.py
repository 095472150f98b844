"""What a server asks of its scene, which is granted or refused."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from refractal.api.simulator import BatchAdapter
from refractal.errors import RefractalError
from refractal.loop.acting import wanted_images
from refractal.loop.trial import Setup

_BUDGETS = ("max_episode_steps", "ep_len")
# Unless the scene has a setting for these, its observations tell.
_SENT = ("send_state", "send_wrist_image")


def granted(setup: Setup, worlds: BatchAdapter, wants: Mapping[str, Any], name: str) -> Setup:
    """`setup` with an interface under which the scene does what the server asks."""
    scene, wants = setup.scene, _heeded(setup, wants)
    interface, settings = worlds.meet_requests(wants, setup.interface)
    arguments = scene.external.params if scene.external else scene.adapter_args
    settings = {**dict.fromkeys(_BUDGETS, setup.task.max_steps), **arguments, **settings}
    for key, value in wants.items():
        if key in settings:
            has = settings[key]
            is_met = value == has or (isinstance(has, frozenset) and value in has)
            if is_met or (key in _SENT and not value):
                continue
            problem = f"has {' or '.join(sorted(has)) if isinstance(has, frozenset) else has}"
        elif value is None or value is False or key in _SENT or key.startswith("action."):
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
    if "send_state" in asked and not has_state:
        raise _refusal(name, setup, "send_state", True, "sends it no state")
    if "send_wrist_image" in asked and not has_wrist:
        raise _refusal(name, setup, "send_wrist_image", True, "sends it no second camera")


def _heeded(setup: Setup, wants: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in wants.items() if key not in (setup.interface.ignore or ())}


def _refusal(name: str, setup: Setup, key: str, value: Any, problem: str) -> RefractalError:
    place = "external.params" if setup.scene.external else "adapter_args"
    return RefractalError(
        f"the server of {name} asks for {key}={value}, but scene {setup.scene.id} {problem}. Make"
        f" the scene's {place}, the task or the checkpoint's interface agree with it. If the model"
        f" is right without that, add `ignore: [{key}]` to the checkpoint's interface"
    )
