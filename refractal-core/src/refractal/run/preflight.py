"""One step of every task, set, perturbation and checkpoint, before any worker starts."""

import logging
from collections.abc import Sequence
from contextlib import closing

import attrs

from refractal.catalog.scenarios import variants
from refractal.episode.policy import Halted, Hosted
from refractal.episode.rehearsal import rehearse
from refractal.errors import RefractalError
from refractal.plan.model import Assignment, PlannedCheckpoint, PlannedSet, Worker
from refractal.run.hosting import Host
from refractal.run.providers import refuse_unlike_original

log = logging.getLogger(__name__)


def preflight(host: Host, workers: Sequence[Worker]) -> None:
    owners = {each.task: (worker, each) for worker in workers for each in worker.assignments}
    try:
        for scene in host.plan.experiment.scenes:
            if tasks := [task for task, (_, each) in owners.items() if each.scene == scene]:
                _rehearse_scene(host, *owners[tasks[0]], tasks)
                if scene in host.settings.providers and not host.link.stopped():
                    refuse_unlike_original(
                        host.plan, tasks[0], host.settings.providers[scene], host.plugins
                    )
    except Halted as halt:
        if not host.link.stopped():
            raise RefractalError(str(halt)) from halt


def _rehearse_scene(host: Host, worker: Worker, assignment: Assignment, tasks: list[str]) -> None:
    experiment = host.plan.experiment
    first, *others = experiment.checkpoints
    tries = [(task, each, first) for task in tasks for each in experiment.sets_of(task)]
    tries += [(*tries[0][:2], checkpoint) for checkpoint in others]
    with closing(host.open(worker, assignment)) as worlds:
        for task, scenario_set, checkpoint in tries:
            if host.link.stopped():
                return
            block = host.block(task, checkpoint, worlds)
            last = variants(scenario_set.definition.perturbations)[-1].perturbations
            at_once = tuple(attrs.evolve(each, at_step=0, until_step=None) for each in last)
            try:
                rehearse(worlds, block, scenario_set.rows, at_once)
            except RefractalError as error:
                raise RefractalError(f"{_who(checkpoint, task, scenario_set)}: {error}") from error
            if isinstance(block.policy, Hosted):
                _warn_of_host(checkpoint.checkpoint.id, block.policy)


def _who(checkpoint: PlannedCheckpoint, task: str, scenario_set: PlannedSet) -> str:
    name, set_id = checkpoint.checkpoint.id, scenario_set.definition.id
    return f"checkpoint {name} cannot run task {task} on set {set_id}"


def _warn_of_host(name: str, policy: Hosted) -> None:
    doubts = {
        "identity_verified": "cannot say which checkpoint it serves",
        "seed_delivered": "takes no seed",
    }
    if found := [text for key, text in doubts.items() if policy.provenance.get(key) is False]:
        log.warning("the server of %s %s; the results record that", name, " and ".join(found))
    if policy.wants:
        wanted = ", ".join(f"{key}={value}" for key, value in policy.wants.items())
        log.warning(
            "the server of %s asks its benchmark for %s; nothing is set from that, so check the"
            " scene and the checkpoint's interface against it",
            name,
            wanted,
        )
