"""One step of every task, set and checkpoint, before any worker starts."""

from collections.abc import Callable, Sequence
from contextlib import closing

from refractal.episode.rehearsal import rehearse
from refractal.errors import RefractalError
from refractal.plan.model import Worker
from refractal.run.hosting import Host


def preflight(host: Host, workers: Sequence[Worker], stopped: Callable[[], bool]) -> None:
    experiment = host.plan.experiment
    first, *others = experiment.checkpoints
    owners = {each.task: (worker, each) for worker in workers for each in worker.assignments}
    for scene in experiment.scenes:
        tasks = [task for task, (_, each) in owners.items() if each.scene == scene]
        if not tasks:
            continue
        tries = [(task, each, first) for task in tasks for each in experiment.sets_of(task)]
        tries += [(*tries[0][:2], checkpoint) for checkpoint in others]
        with closing(host.open(*owners[tasks[0]])) as worlds:
            for task, scenario_set, checkpoint in tries:
                if stopped():
                    return
                block = host.block(task, checkpoint)
                try:
                    rehearse(worlds, block, scenario_set.rows)
                except RefractalError as error:
                    raise RefractalError(
                        f"checkpoint {checkpoint.checkpoint.id} cannot run task {task} on set"
                        f" {scenario_set.definition.id}: {error}"
                    ) from error
