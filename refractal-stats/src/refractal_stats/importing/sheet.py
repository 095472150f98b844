"""Trials logged in a spreadsheet and saved as CSV."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress

import attrs

from refractal import RefractalError
from refractal_stats.importing.trials import MOST_EPISODES, NO_OUTCOME, Log, Trial

FORMAT = "CSV"
_COLUMNS = ("checkpoint", "task", "scenario", "success", "seed")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100
# A spreadsheet saves TRUE and FALSE in its own language.
_TRUE = "true t yes y success pass passed wahr vrai verdadero verdadeiro vero waar"
_FALSE = "false f no n failure fail failed falsch faux falso onwaar"
_OUTCOMES: dict[str, bool | None] = {
    **dict.fromkeys(["1", *_TRUE.split()], True),
    **dict.fromkeys(["0", *_FALSE.split()], False),
    **dict.fromkeys(["", "n/a", "#n/a", "na", "nan", "null"], None),
}
# Not three zeros, as 1,000 and 1.000 are a thousand in some places.
_WHOLE = re.compile(r"(-?[0-9]{1,18})(?:[.,]0{1,2})?")


@attrs.frozen
class _Header:
    """`line` is the last that it takes up."""

    names: Sequence[str]
    delimiter: str
    line: int


def read(text: str, name: str, checkpoint: str | None) -> Log:
    lines = list(itertools.islice(io.StringIO(text, newline=None), MOST_EPISODES + 1))
    if len(lines) > MOST_EPISODES:
        raise RefractalError(f"{name}: more than {MOST_EPISODES:,} lines; import part of it")
    header = _find_header(lines, name)
    _check_header(header, f"{name}:{header.line}", checkpoint)
    columns = {each: header.names.index(each) for each in _COLUMNS if each in header.names}
    given = {"checkpoint": checkpoint} if checkpoint else {}
    trials = []
    for place, cells in _rows(lines, header, name):
        row = {each: _clean(cells[index]) for each, index in columns.items()}
        repeated_header = all(value.casefold() == each for each, value in row.items())
        if any(row.values()) and not repeated_header:
            trials.append(_trial(row | given, place))
    if any(t.seed is not None for t in trials):
        for trial in (t for t in trials if t.seed is None):
            raise RefractalError(f"{trial.place}: seed is blank; give every row one, or none")
    return Log(name=name, format=FORMAT, trials=trials)


def _clean(cell: str) -> str:
    """Without the differences that a reader of the sheet cannot see."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", re.sub("[\u200b\u200e\u200f\ufeff]", "", cell))
    return " ".join(cell.split())


def _find_header(lines: Sequence[str], name: str) -> _Header:
    """The first row that names the most columns, under any delimiter."""
    found = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines[:_HEADER_WITHIN], delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for cells in reader:
                names = [_clean(cell).casefold() for cell in cells]
                if known := len(set(names) & set(_COLUMNS[:4])):
                    found.append(
                        (-known, reader.line_num, _Header(names, delimiter, reader.line_num))
                    )
    if not found:
        raise RefractalError(
            f"{name}: neither JSON nor a CSV whose first {_HEADER_WITHIN} lines have a header with"
            " checkpoint, task, scenario and success"
        )
    return min(found, key=lambda each: each[:2])[2]


def _check_header(header: _Header, place: str, checkpoint: str | None) -> None:
    if checkpoint and "checkpoint" in header.names:
        raise RefractalError(f"{place}: the file names its checkpoints; leave out {checkpoint}=")
    if missing := [each for each in _COLUMNS[bool(checkpoint) : 4] if each not in header.names]:
        present = ", ".join(filter(None, header.names))
        remedy = ", or give the file as ID=FILE" * (missing == ["checkpoint"])
        raise RefractalError(
            f"{place}: no column {' or '.join(missing)} among {present:.200}; rename or add"
            f" it{remedy}"
        )
    for each in (each for each in _COLUMNS if header.names.count(each) > 1):
        raise RefractalError(f"{place}: two columns are named {each}; rename one")


def _rows(lines: Sequence[str], header: _Header, name: str) -> Iterator[tuple[str, list[str]]]:
    """Each row with the place where it starts, and at least as many cells as the header."""
    body = itertools.islice(lines, header.line, None)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width = len(header.names)
    place = f"{name}:{header.line + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise RefractalError(
                    f"{place}: {len(cells)} cells under a header of {width}; put quotes around a"
                    f" value that contains {header.delimiter!r}"
                )
            yield place, cells + [""] * (width - len(cells))
            place = f"{name}:{header.line + reader.line_num + 1}"
    except csv.Error as error:
        raise RefractalError(f"{place}: {error}; check this row's quotes") from None


def _trial(row: dict[str, str], place: str) -> Trial:
    for each in (each for each in _COLUMNS[:3] if not row[each]):
        raise RefractalError(
            f"{place}: {each} is blank; fill it in on every row, or delete a row that is no trial"
        )
    word = whole[1] if (whole := _WHOLE.fullmatch(row["success"])) else row["success"].casefold()
    if word not in _OUTCOMES:
        raise RefractalError(
            f"{place}: success is {row['success']!r:.60}; write TRUE or FALSE, yes or no, 1 or 0,"
            " or leave it blank for a trial with no outcome"
        )
    numbered = _WHOLE.fullmatch(row["scenario"])
    seed = _WHOLE.fullmatch(row.get("seed", ""))
    if row.get("seed") and not seed:
        raise RefractalError(
            f"{place}: seed is {row['seed']!r:.60}; write a whole number in digits"
        )
    return Trial(
        place=place,
        checkpoint=row["checkpoint"],
        task=row["task"],
        scenario=numbered[1] if numbered else row["scenario"],
        seed=int(seed[1]) if seed else None,
        success=_OUTCOMES[word],
        error=NO_OUTCOME if _OUTCOMES[word] is None else None,
    )
