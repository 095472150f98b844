"""What `plan_power` returns."""

from typing import Any

import attrs
from rich.console import Group, RenderableType
from rich.text import Text

from refractal_stats.views import terminal
from refractal_stats.wording import count, duration


@attrs.frozen(kw_only=True)
class Size:
    """The run that a question takes. Attributes have the names of the JSON's keys."""

    gap: float
    margin: float | None
    power: float
    candidates: int
    seeds: int
    variance: float
    pilot_scenarios: int | None
    scenarios: int
    scenarios_interval: tuple[int, int] | None
    episodes: int
    seconds: float | None
    warnings: tuple[str, ...]

    @property
    def sentence(self) -> str:
        """The answer in plain words."""
        gap = f"{100 * abs(self.gap):g} points {'better' if self.gap > 0 else 'worse'}"
        aim = f"detect a candidate that is {gap}"
        if self.margin:
            truth = gap if self.gap else "as good as the baseline"
            aim = f"pass a candidate that is {truth} at a margin of {100 * self.margin:g} points"
        text = (
            f"To {aim}, with {100 * self.power:g}% power, run {count(self.scenarios, 'scenario')}"
            f" with {count(self.seeds, 'seed')}: {count(self.episodes, 'episode')} over"
            f" {self.candidates + 1} checkpoints"
        )
        if self.seconds is not None:
            text += f", in about {duration(self.seconds)}"
        if (ends := self.scenarios_interval) and ends[0] < ends[1]:
            text += f"; the pilot allows anything from {ends[0]:,} to {ends[1]:,} scenarios"
        return f"{text}."

    def to_json(self) -> dict[str, Any]:
        """What `refractal power --json` prints."""
        fields = attrs.asdict(self).items()
        listed = {key: list(value) if isinstance(value, tuple) else value for key, value in fields}
        return {"sentence": self.sentence, **listed}

    def __rich__(self) -> RenderableType:
        warnings = [terminal.warnings(self.warnings), Text()] if self.warnings else []
        return Group(*warnings, terminal.text(self.sentence, "bold"))
