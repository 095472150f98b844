"""What `compare` returns."""

from typing import Any, Literal

import attrs
from rich.console import RenderableType

from refractal_stats import terminal, wording
from refractal_stats.estimates import Difference, Rate, TaskComparison, Verdict

_EXIT_CODES = {"better": 0, "no_difference": 0, "worse": 1, "unanswerable": 2, "incomplete": 3}
_GRAVEST_FIRST: tuple[Verdict, ...] = ("worse", "unanswerable", "better", "no_difference")


@attrs.frozen(kw_only=True)
class Comparison:
    """Each checkpoint against the baseline. Attributes have the names of the JSON's keys."""

    plan_id: str
    episodes_planned: int
    episodes_missing: int
    checkpoints: tuple[Rate, ...]
    comparisons: tuple[Difference, ...]
    tasks: tuple[TaskComparison, ...]
    warnings: tuple[str, ...]

    @property
    def verdict(self) -> Verdict | Literal["incomplete"]:
        """The gravest overall verdict of any candidate. Tasks do not decide."""
        # Episodes that finish first are no random sample, so not even a regression is final.
        if self.episodes_missing:
            return "incomplete"
        return min((each.verdict for each in self.comparisons), key=_GRAVEST_FIRST.index)

    @property
    def exit_code(self) -> int:
        """0 for no regression found, 1 for a regression, 2 for unanswerable, 3 for incomplete."""
        return _EXIT_CODES[self.verdict]

    @property
    def sentence(self) -> str:
        """The verdict in plain words."""
        errors = sum(checkpoint.errors for checkpoint in self.checkpoints)
        return wording.sentence(self.comparisons, errors, partial=self.episodes_missing > 0)

    def to_json(self) -> dict[str, Any]:
        """What `refractal compare --json` prints."""
        fields = attrs.asdict(self, value_serializer=_tuple_as_list)
        return {"verdict": self.verdict, "sentence": self.sentence, **fields}

    def __rich__(self) -> RenderableType:
        return terminal.render(self)


def _tuple_as_list(owner: object, field: object, value: object) -> object:
    return list(value) if isinstance(value, tuple) else value
