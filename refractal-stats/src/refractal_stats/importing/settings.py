"""Whether vla-eval's runs of one task were runs of the same task."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from refractal import RefractalError
from refractal_stats.importing.trials import Log
from refractal_stats.wording import listing

# Under one of these, a task of the same name is another task.
_DEFINING = ("benchmark", "params.suite")
# What a policy is shown and how its actions are read. These belong to the checkpoint.
_INTERFACE = (
    "send_* camera_* enabled_cameras *_resolution flip_* state_format quat_no_antipodal"
    " absolute_action action_space control_mode gripper_mode binary_gripper relative_to"
)
_LIVE_ONLY = ("hz", "paced", "hold_policy", "wait_first_action")
# A file's name and its settings.
_Configured = tuple[str, dict[str, Any]]


def differences(logs: Sequence[Log], allow_changes: bool) -> Iterator[str]:
    found: dict[str, str] = {}
    for (file, first), (other, second) in _with_a_task_in_common(logs):
        for key in sorted(first.keys() | second.keys()):
            one, two = first.get(key), second.get(key)
            if one == two:
                continue
            name = json.dumps(key)[1:-1]
            both = f"{file} has the {name} {_shown(one)} and {other} has {_shown(two)}"
            if key in _DEFINING and one and two:
                raise RefractalError(
                    f"{both}, so their tasks only share names; import files of one benchmark"
                )
            if not allow_changes and _may_change_the_task(key, first, second):
                raise RefractalError(
                    f"{both}, so a difference need not be the checkpoints'; evaluate them with the"
                    " same setting, or add --allow-changes if it leaves the task as it is"
                )
            found.setdefault(key, f"{name} {_shown(one)} or {_shown(two)}")
    if found:
        yield (
            f"The files' settings differ: {listing([*found.values()], 8)}. Each checkpoint is"
            " compared as it ran, with its own."
        )


def _with_a_task_in_common(logs: Sequence[Log]) -> Iterator[tuple[_Configured, _Configured]]:
    """Of a task's files with equal settings, only the first is taken."""
    tasks: dict[str, dict[str, _Configured]] = defaultdict(dict)
    for log in logs:
        if log.settings is not None:
            text = json.dumps(log.settings, sort_keys=True)
            for trial in log.trials:
                tasks[trial.task].setdefault(text, (log.name, log.settings))
    for distinct in tasks.values():
        yield from itertools.combinations(distinct.values(), 2)


def _may_change_the_task(key: str, one: dict[str, Any], two: dict[str, Any]) -> bool:
    """A setting that is not known to be harmless may."""
    modes = {each.get("mode") or "sync" for each in (one, two)}
    if key == "mode":
        return len(modes) > 1
    if key in (*_DEFINING, "throughput_mode") or (key in _LIVE_ONLY and modes == {"sync"}):
        return False
    if key.startswith("params."):
        return not any(fnmatchcase(key, f"params.{pattern}") for pattern in _INTERFACE.split())
    # vla-eval writes every key that it knows, so one that is absent only tells of its version.
    return key == "max_steps" or (key in one and key in two)


def _shown(value: Any) -> str:
    return "unset" if value is None else f"{json.dumps(value):.80}"
