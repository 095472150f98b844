"""Holding Hugging Face's client to a locked revision, where it would fetch the newest."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from refractal.isolation.listening import here

_PACKAGE = "huggingface_hub"
# What a caller may give by position, ahead of the revision.
_FIRST = {"self", "repo_id", "filename"}


@functools.cache
def hold_to_revisions() -> None:
    """Those in `revisions` of the listener, so that nothing else in the process is affected."""
    if not find_spec(_PACKAGE):
        return
    hub = importlib.import_module(_PACKAGE)
    if hasattr(hub.HfApi, "resolve_revision"):
        hub.HfApi.resolve_revision = _held(hub.HfApi.resolve_revision)
    for name in ("hf_hub_download", "snapshot_download"):
        held = _held(original := getattr(hub, name))
        setattr(hub, name, held)
        for module in [m for key, m in [*sys.modules.items()] if key.startswith(_PACKAGE)]:
            if vars(module).get(name) is original:
                setattr(module, name, held)


def _held(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def held(*arguments: Any, **keywords: Any) -> Any:
        named = dict(zip(signature.parameters, arguments, strict=False)) | keywords
        locked = getattr(here.listener, "revisions", {}).get(named.get("repo_id"))
        is_newest = (
            named.get("revision") in (None, "main") and named.keys() - keywords.keys() <= _FIRST
        )
        if locked and is_newest and named.get("repo_type") in (None, "model"):
            keywords["revision"] = locked
        return function(*arguments, **keywords)

    return held
