"""Loading a planned checkpoint in this process."""

from pathlib import Path
from typing import Any

from refractal.build.weights import verify_weights
from refractal.episode.opening import load_policy
from refractal.plan.model import PlannedCheckpoint


def load_checkpoint(planned: PlannedCheckpoint, root: Path) -> Any:
    """Only if its weights are those that were locked."""
    checkpoint = planned.checkpoint
    verify_weights(root, checkpoint, planned.weights)

    def make(cls: Any, path: str) -> Any:
        if not any(base.__module__.startswith("vla_eval.") for base in getattr(cls, "__mro__", ())):
            return cls(path, **checkpoint.server_args)
        from refractal.serving.bridge import Bridge, construct  # needs vla-eval, as `cls` does

        return Bridge(construct(cls, path, checkpoint.server_args), checkpoint.interface.keys or {})

    return load_policy(checkpoint, root, make)
