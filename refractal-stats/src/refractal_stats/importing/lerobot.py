"""LeRobot's `eval_info.json`: `per_episode` has seeds but no task, and `per_task` the reverse."""

from collections.abc import Iterator

from refractal_stats.importing.fields import Field
from refractal_stats.importing.trials import NO_OUTCOME, Log, Trial

FORMAT = "LeRobot"
UNNAMED = "task"


def read(document: Field, checkpoint: str) -> Log:
    layout = _per_task if document["per_task"] else _per_episode
    return Log(name=document.file, format=FORMAT, trials=list(layout(document, checkpoint)))


def _per_task(document: Field, checkpoint: str) -> Iterator[Trial]:
    for task in document["per_task"].items():
        group = task["task_group"].text()
        name = f"{group}/{task['task_id'].whole()}"
        for position, success in enumerate(task["metrics"]["successes"].items()):
            yield _trial(success, checkpoint, group, name, position, None)


def _per_episode(document: Field, checkpoint: str) -> Iterator[Trial]:
    for index, episode in enumerate(document["per_episode"].items()):
        if "success" not in episode.mapping():
            raise episode["success"].refuse("true or false")
        position = episode["episode_ix"].whole() if episode["episode_ix"] else index
        seed = episode["seed"].whole_or_none()
        yield _trial(episode["success"], checkpoint, FORMAT, UNNAMED, position, seed)


def _trial(
    field: Field, checkpoint: str, scene: str, task: str, position: int, seed: int | None
) -> Trial:
    success = field.outcome()
    return Trial(
        place=field.place,
        checkpoint=checkpoint,
        scene=scene,
        task=task,
        scenario=str(position),
        seed=seed,
        success=success,
        error=NO_OUTCOME if success is None else None,
    )
