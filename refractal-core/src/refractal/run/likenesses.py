"""How each foreign server answered when these results were begun."""

from collections.abc import Collection, Mapping

from refractal.catalog.hashing import digest
from refractal.plan.model import Plan
from refractal.results.seals import decode_sealed, encode_sealed
from refractal.results.store import Store
from refractal.serving.likeness import Likeness

SERVERS = "servers"


def read_likenesses(store: Store, plan: Plan, served: Collection[str]) -> dict[str, Likeness]:
    remedy = "the server cannot be recognised without it, so start afresh with -o NEW_FOLDER"
    return {
        checkpoint: decode_sealed(content, Likeness, store / name, remedy)
        for checkpoint, name in _names(plan).items()
        if checkpoint in served and (content := store.read(name)) is not None
    }


def record_likenesses(store: Store, plan: Plan, likenesses: Mapping[str, Likeness]) -> None:
    names = _names(plan)
    for checkpoint, likeness in likenesses.items():
        if store.read(names[checkpoint]) != (content := encode_sealed(likeness)):
            store.write(names[checkpoint], content)


def _names(plan: Plan) -> dict[str, str]:
    return {
        each.checkpoint.id: f"{SERVERS}/{digest([each.checkpoint.id, each.hash])}.json"
        for each in plan.experiment.checkpoints
    }
