"""What a server asks of its scene: followed where the scene can, and otherwise refused."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from refractal.episode.adapter import BatchAdapter
from refractal.episode.images import wanted_images
from refractal.episode.trial import Block
from refractal.errors import RefractalError

_ACTION = "action."
_BUDGETS = ("max_episode_steps", "ep_len")
# Unless the scene has a setting for these, its observations tell.
_SENT = ("send_state", "send_wrist_image")


def requests_in(settings: Mapping[str, Any], actions: Mapping[str, str]) -> dict[str, Any]:
    """vla-eval's `observation_params`, and the format of each part of the action that has one."""
    formats = {_ACTION + part: name for part, name in actions.items() if name != "raw"}
    return {**settings, **formats}


def granted(block: Block, worlds: BatchAdapter, wants: Mapping[str, Any], name: str) -> Block:
    """`block` with an interface under which the scene does what the server asks."""
    scene, wants = block.scene, _heeded(block, wants)
    interface, settings = worlds.meet_requests(wants, block.interface)
    arguments = scene.external.params if scene.external else scene.adapter_args
    settings = {**dict.fromkeys(_BUDGETS, block.task.max_steps), **arguments, **settings}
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
        raise _refusal(name, block, key, value, problem)
    return attrs.evolve(block, interface=interface)


def refuse_unsent(block: Block, worlds: BatchAdapter, wants: Mapping[str, Any], name: str) -> None:
    """The first of `worlds` must have been reset."""
    if not (asked := [key for key in _SENT if _heeded(block, wants).get(key)]):
        return
    observation = worlds.observe_batch(np.zeros(1, np.intp))
    images = wanted_images(observation.get("images", {}), block.interface)
    has_state = any(np.size(observation.get(key, ())) for key in ("states", "state"))
    has_wrist = len(images) > 1 or any("wrist" in camera for camera in images)
    for key, is_sent, missing in zip(
        _SENT, (has_state, has_wrist), ("state", "second camera"), strict=True
    ):
        if key in asked and not is_sent:
            raise _refusal(name, block, key, True, f"sends it no {missing}")


def _heeded(block: Block, wants: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in wants.items() if key not in (block.interface.ignore or ())}


def _refusal(name: str, block: Block, key: str, value: Any, problem: str) -> RefractalError:
    place = "external.params" if block.scene.external else "adapter_args"
    return RefractalError(
        f"the server of {name} asks for {key}={value}, but scene {block.scene.id} {problem}. Make"
        f" the scene's {place}, the task or the checkpoint's interface agree with it. If the model"
        f" is right without that, add `ignore: [{key}]` to the checkpoint's interface"
    )
