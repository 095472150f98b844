"""One step of every task, set, perturbation and checkpoint, before any worker starts."""

import logging
from collections.abc import Sequence
from contextlib import closing

import attrs

from refractal.api.policy import ServedPolicy
from refractal.catalog.scenarios import variants
from refractal.errors import Halted, RefractalError
from refractal.isolation.keeping import Keeper
from refractal.isolation.listening import telling
from refractal.loop.opening import rehearse
from refractal.plan.model import Assignment, PlannedCheckpoint, PlannedSet, Worker
from refractal.serving.requests import refuse_unsent
from refractal.worker.process import Host
from refractal.worker.providers import refuse_unlike_original
from refractal.worker.settings import Findings

log = logging.getLogger(__name__)


def preflight(host: Host, workers: Sequence[Worker]) -> Findings:
    """Of the checkpoints that `host` plays. The plan's first one tries every task and set."""
    owners = {each.task: (worker, each) for worker in workers for each in worker.assignments}
    renderers: dict[str, str] = {}
    try:
        for scene in host.plan.experiment.scenes:
            if tasks := [task for task, (_, each) in owners.items() if each.scene == scene]:
                with telling(host.scene_trace(scene)):
                    renderers |= _rehearse_scene(host, *owners[tasks[0]], tasks)
                    if (
                        scene in host.settings.providers
                        and _leads(host)
                        and not host.link.stopped()
                    ):
                        refuse_unlike_original(
                            host.plan, tasks[0], host.settings.providers[scene], host.plugins
                        )
    except Halted as halt:
        if not host.link.stopped():
            raise RefractalError(str(halt)) from halt
    keepers = {name: each for name, each in host.policies.items() if isinstance(each, Keeper)}
    return Findings(
        handlings={name: each.handling for name, each in keepers.items() if each.handling},
        likenesses={name: each.likeness for name, each in host.dialers.items() if each.likeness},
        renderers=renderers,
        loaded=host.loaded(),
    )


def _leads(host: Host) -> bool:
    return host.checkpoints[0] is host.plan.experiment.checkpoints[0]


def _rehearse_scene(
    host: Host, worker: Worker, assignment: Assignment, tasks: list[str]
) -> dict[str, str]:
    """The scene's renderer, if a checkpoint takes its images."""
    experiment, renderers = host.plan.experiment, {}
    first, *others = host.checkpoints
    tries = [(task, each, first) for task in tasks for each in experiment.sets_of(task)]
    tries = tries if _leads(host) else tries[:1]
    tries += [(*tries[0][:2], checkpoint) for checkpoint in others]
    with closing(host.open(worker, assignment)) as worlds:
        for task, scenario_set, checkpoint in tries:
            if host.link.stopped():
                break
            setup, name = host.setup(task, checkpoint, worlds), checkpoint.checkpoint.id
            last = variants(scenario_set.definition.perturbations)[-1].perturbations
            at_once = tuple(attrs.evolve(each, at_step=0, until_step=None) for each in last)
            try:
                rehearse(worlds, setup, scenario_set.rows, at_once)
            except RefractalError as error:
                host.loaded()  # another's module may be the cause
                raise RefractalError(f"{_who(checkpoint, task, scenario_set)}: {error}") from error
            if isinstance(setup.policy, ServedPolicy):
                refuse_unsent(setup, worlds, setup.policy.wants, name)
                _warn_of_host(name, setup.policy)
            if setup.interface.cameras != () and worlds.drawn_by:
                renderers[assignment.scene] = worlds.drawn_by
    return renderers


def _who(checkpoint: PlannedCheckpoint, task: str, scenario_set: PlannedSet) -> str:
    name, set_id = checkpoint.checkpoint.id, scenario_set.definition.id
    return f"checkpoint {name} cannot run task {task} on set {set_id}"


def _warn_of_host(name: str, policy: ServedPolicy) -> None:
    doubts = {
        "identity_verified": "cannot say which checkpoint it serves",
        "seed_delivered": "takes no seed",
    }
    if found := [text for key, text in doubts.items() if policy.provenance.get(key) is False]:
        log.warning("the server of %s %s; the results record that", name, " and ".join(found))
