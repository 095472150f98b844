"""Loading a planned checkpoint in this process."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from refractal.build.weights import REVISION, note_written, verify_weights
from refractal.catalog.modules import importing_from
from refractal.episode.adapter import Observation
from refractal.episode.opening import load_policy
from refractal.episode.policy import Hosted
from refractal.isolation.files import plain_path
from refractal.isolation.fresh import in_new_process
from refractal.isolation.hub import hold_to_revisions
from refractal.isolation.keeping import Handling, Keeper
from refractal.isolation.mentions import noticing_names
from refractal.isolation.probing import Answers, choose_handling, first_answers
from refractal.isolation.tracing import Trace, Tracer
from refractal.plan.model import PlannedCheckpoint


def load_checkpoint(
    planned: PlannedCheckpoint, tracer: Tracer, handling: Handling | None, spare: str | None
) -> Keeper | Hosted:
    """Only if its weights are those that were locked. With no `handling`, it will be probed."""
    checkpoint, root = planned.checkpoint, tracer.root
    trace = tracer.trace(planned.hash, f"checkpoint {checkpoint.id}", is_policy=True)
    trace.on_log = partial(note_written, plain_path(root, checkpoint.path))
    afresh = partial(in_new_process, tracer.search_path, _first_answers, planned, root, spare)
    verify_weights(root, checkpoint, planned.weights)
    if (planned.weights or "").startswith(REVISION):
        trace.revisions[checkpoint.path] = str(planned.weights).removeprefix(REVISION)
        hold_to_revisions()

    def keep(cls: Any, path: str) -> Keeper | Hosted:
        make = partial(_make, planned, root, trace, path)
        if not any(base.__module__.startswith("vla_eval.") for base in getattr(cls, "__mro__", ())):
            new = partial(make, lambda text: cls(text, **checkpoint.server_args))
            choose = partial(choose_handling, in_new_process=afresh)
            return Keeper(cls, new, trace, choose, handling, spare)
        from refractal.serving.bridge import Bridge, construct  # needs vla-eval, as `cls` does

        server = make(lambda text: construct(cls, text, checkpoint.server_args))
        return Bridge(server, checkpoint.interface.keys or {})

    with trace.loading(checkpoint.server_args):
        policy: Keeper | Hosted = load_policy(checkpoint, root, keep)
    return policy


def _make(
    planned: PlannedCheckpoint, root: Path, trace: Trace, path: str, new: Callable[[str], Any]
) -> Any:
    with trace.loading(planned.checkpoint.server_args), noticing_names():
        policy = new(path)
    verify_weights(root, planned.checkpoint, planned.weights)
    return policy


def _first_answers(
    planned: PlannedCheckpoint, root: Path, spare: str | None, start: Observation
) -> Answers:
    tracer = Tracer(root)
    with importing_from(root), tracer.active():
        keeper = load_checkpoint(planned, tracer, Handling(draws=True), spare)
        assert isinstance(keeper, Keeper)
        return first_answers(keeper, start, keeper.methods[0])
