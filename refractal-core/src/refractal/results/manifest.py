"""What a results folder says of itself, so that reading it needs neither plan nor plugins."""

import attrs

FORMAT_VERSION = 1


@attrs.frozen(kw_only=True)
class Manifest:
    """`checkpoints` is in the catalog's order. `tasks` has the planned episodes of each task,
    for one checkpoint."""

    plan_id: str
    checkpoints: tuple[str, ...]
    tasks: dict[str, int]

    @property
    def episode_count(self) -> int:
        return len(self.checkpoints) * sum(self.tasks.values())
