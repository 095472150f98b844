"""A comparison as tables for a terminal. Every cell is `Text`, so no id is read as markup."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from refractal_stats.estimates import Difference, Rate
from refractal_stats.wording import count, percent, points

if TYPE_CHECKING:
    from refractal_stats.comparison import Comparison

_MOST_TASKS = 20
_ABSENT = "-"
_STYLES = {"better": "green", "worse": "red", "unanswerable": "yellow", "incomplete": "yellow"}
_LABELS = {"no_difference": "unclear", "unanswerable": "no pairs"}
_DIFFERENCE_HEADERS = ("Points", "95% interval", "p (Holm)", "Result")


def render(comparison: "Comparison") -> RenderableType:
    blocks: list[RenderableType] = [_rates(comparison), _overall(comparison)]
    if len(comparison.tasks) > 1:
        blocks.extend(_by_task(comparison))
    if comparison.warnings:
        blocks.append(_warnings(comparison))
    sentence = _text(comparison.sentence, f"bold {_STYLES.get(comparison.verdict, '')}")
    return Group(*(part for block in blocks for part in (block, Text())), sentence)


def _rates(comparison: "Comparison") -> Table:
    table = _table("Checkpoint", "Success", "95% interval", "Episodes", "Errors")
    for each in comparison.checkpoints:
        span = " to ".join(map(percent, each.interval)) if each.interval else _ABSENT
        table.add_row(
            _text(each.id),
            _rate(each),
            Text(span),
            Text(f"{each.episodes:,}"),
            Text(f"{each.errors:,}", "yellow" if each.errors else ""),
        )
    return table


def _overall(comparison: "Comparison") -> Table:
    baseline = comparison.comparisons[0].baseline
    table = _table(f"Against {baseline}", "Scenarios", *_DIFFERENCE_HEADERS)
    for each in comparison.comparisons:
        table.add_row(_text(each.candidate), Text(f"{each.units:,}"), *_difference(each))
    return table


def _by_task(comparison: "Comparison") -> Iterator[RenderableType]:
    for index, overall in enumerate(comparison.comparisons):
        rows = [(task, task.comparisons[index]) for task in comparison.tasks]
        title = f"{overall.candidate} against {overall.baseline} by task (does not decide)"
        if len(rows) > _MOST_TASKS:
            title += f": the {_MOST_TASKS} clearest of {count(len(rows), 'task')}; --json has all"
            rows = sorted(rows, key=lambda row: 2 if row[1].p is None else row[1].p)[:_MOST_TASKS]
        table = _table("Task", "From", "To", *_DIFFERENCE_HEADERS)
        for task, each in rows:
            rates = {rate.id: _rate(rate) for rate in task.checkpoints}
            table.add_row(
                _text(task.id), rates[each.baseline], rates[each.candidate], *_difference(each)
            )
        yield Group(_text(title, "dim"), table)


def _warnings(comparison: "Comparison") -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for warning in comparison.warnings:
        grid.add_row(Text("Warning:", "yellow"), _text(warning))
    return grid


def _table(name: str, *numbers: str) -> Table:
    """Long names fold, so that numbers are never cut."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(_text(name), overflow="fold")
    for header in numbers:
        table.add_column(Text(header), justify="right", no_wrap=True)
    return table


def _rate(each: Rate) -> Text:
    return Text(_ABSENT if each.rate is None else f"{percent(each.rate)}%")


def _difference(each: Difference) -> list[Text]:
    label = Text(_LABELS.get(each.verdict, each.verdict), _STYLES.get(each.verdict, ""))
    if each.difference is None or each.interval is None or each.p_adjusted is None:
        return [Text(_ABSENT), Text(_ABSENT), Text(_ABSENT), label]
    return [
        Text(points(each.difference)),
        Text(" to ".join(map(points, each.interval))),
        Text("<0.001" if each.p_adjusted < 0.001 else f"{each.p_adjusted:.3f}"),
        label,
    ]


def _text(content: str, style: str = "") -> Text:
    """Users' text, with control characters spelt out so that the terminal does not obey them."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in content), style)
