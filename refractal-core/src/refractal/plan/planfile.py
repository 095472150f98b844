"""`plan.json`. Reading one checks that it still is the plan that its id names."""

import os
from collections import defaultdict
from pathlib import Path

import attrs

from refractal import formats
from refractal.errors import RefractalError
from refractal.plan.expansion import identify
from refractal.plan.model import Plan

FORMAT_VERSION = 1
_REMEDY = "write it again with `refractal plan CATALOG -o plan.json`"
_BEFORE_JSON = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"  # byte-order marks and blanks


def encode_plan(plan: Plan, folder: Path) -> bytes:
    """The file as it would be in `folder`, from which it names the catalog by a relative path."""
    relative = Path(os.path.relpath(plan.root, folder.resolve())).as_posix()
    return formats.encode(attrs.evolve(plan, catalog_dir=relative), FORMAT_VERSION)


def save_plan(plan: Plan, path: str | Path) -> None:
    path = Path(path).resolve()
    if path in (plan.root / name for name in plan.catalog_files):
        raise RefractalError(f"{path}: part of the catalog; give the plan another name")
    formats.write_file(path, encode_plan(plan, path.parent))


def load_plan(path: str | Path, *, catalog: str | Path | None = None) -> Plan:
    """Read a plan. `catalog` says where its catalog is, if the two have been moved apart."""
    path = Path(path)
    if not path.is_file():
        raise RefractalError(
            f"{path}: not a plan file; `refractal plan CATALOG -o FILE` writes one"
        )
    with path.open("rb") as file:
        head = file.read(4096)
    # Weights that are given by mistake may not fit in memory, and their start is enough to refuse.
    is_json = head.lstrip(_BEFORE_JSON).startswith(b"{")
    plan = decode_plan(path.read_bytes() if is_json else head, path, path.resolve().parent)
    return attrs.evolve(plan, catalog_dir=str(Path(catalog).resolve())) if catalog else plan


def decode_plan(content: bytes, place: object, folder: Path) -> Plan:
    plan = formats.decode(content, Plan, FORMAT_VERSION, place, _REMEDY)
    if not _is_whole(plan):
        raise RefractalError(f"{place}: edited or damaged, as it does not match its id; {_REMEDY}")
    return attrs.evolve(plan, catalog_dir=str((folder / plan.catalog_dir).resolve()))


def _is_whole(plan: Plan) -> bool:
    try:
        plan_id, counts = identify(plan.experiment)
    except (KeyError, ValueError):
        return False
    reached: dict[str, int] = defaultdict(int)
    slices = sorted((a.task, a.start, a.stop) for w in plan.workers for a in w.assignments)
    for task, start, stop in slices:
        if reached[task] != start:
            return False
        reached[task] = stop
    each = plan.experiment.seeds * len(plan.experiment.checkpoints)
    episodes = sum(counts.values()) * each
    if (plan_id, counts, episodes) != (plan.plan_id, reached, plan.episode_count):
        return False
    return _workers_are_whole(plan, each)


def _workers_are_whole(plan: Plan, episodes_a_scenario: int) -> bool:
    earlier: set[str | None] = {None}
    for worker in plan.workers:
        shares = worker.assignments
        if (
            worker.id in earlier
            or worker.after not in earlier
            or worker.episode_count != sum(a.stop - a.start for a in shares) * episodes_a_scenario
            or any(
                a.envs < 1 or a.scene != plan.experiment.tasks[a.task].task.scene for a in shares
            )
        ):
            return False
        earlier.add(worker.id)
    return True
