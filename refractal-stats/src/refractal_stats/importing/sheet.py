"""Trials logged in a spreadsheet and saved as CSV."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import attrs

from refractal import RefractalError
from refractal_stats.importing.trials import MOST_EPISODES, NO_OUTCOME, Log, Trial

FORMAT = "CSV"
_COLUMNS = ("checkpoint", "task", "scenario", "success", "seed")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100
_QUOTES = 'remove a ditto mark or other lone ", or write it twice inside a quoted cell'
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
# What a spreadsheet or a data frame writes where it has no value.
_NO_NAME = re.compile(r"|#?n/a|nan|null|<na>|#(?:ref!|value!|div/0!|num!|name\?)", re.IGNORECASE)
_NULL = "null"
_DITTO = re.compile(
    r"-? ?[\"'`,\u2018-\u201f\u2032\u3003\xab\xbb]+ ?-?|ditto|dito|idem|same as above"
)


@attrs.frozen
class _Header:
    """It takes up the lines from `first` to `line`."""

    names: Sequence[str]
    delimiter: str
    first: int
    line: int

    @property
    def columns(self) -> dict[str, int]:
        return {each: self.names.index(each) for each in _COLUMNS if each in self.names}


def read(text: str, name: str, checkpoint: str | None) -> Log:
    lines = list(itertools.islice(io.StringIO(text, newline=None), MOST_EPISODES + 1))
    if len(lines) > MOST_EPISODES:
        raise RefractalError(f"{name}: more than {MOST_EPISODES:,} lines; import part of it")
    header = _find_header(lines, name)
    _check_header(header, f"{name}:{header.line}", checkpoint)
    columns = header.columns
    given = {"checkpoint": checkpoint} if checkpoint else {}
    trials = []
    for place, cells in _rows(lines, header, name):
        row = {each: _clean(cells[index]) for each, index in columns.items()}
        if _is_header(row):
            if any(value.casefold() != each for each, value in row.items()):
                raise RefractalError(
                    f"{place}: a second header, with the columns in another order; give the rows"
                    " from here on as a file of their own"
                )
        elif any(row.values()):
            trials.append(_trial(row | given, place))
    _refuse_trials_in_the_title(lines, header, trials, name)
    _refuse_stray_null(trials)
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
    """The first row that names the most columns, under any delimiter.

    One name is no sign of a header, as an outcome may be "success". Failing two, it is the first
    row that is wide enough, so that the refusal lists the sheet's own names.
    """
    found = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines[:_HEADER_WITHIN], delimiter=delimiter, skipinitialspace=True)
        first = 1
        with suppress(csv.Error):
            for cells in reader:
                names = [_clean(cell).casefold() for cell in cells]
                known = len(set(names) & set(_COLUMNS[:4]))
                if known > 1 or sum(map(bool, names)) > 2:
                    header = _Header(names, delimiter, first, reader.line_num)
                    found.append((-max(known, 1), header.line, header))
                first = reader.line_num + 1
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
    start = header.line
    try:
        for cells in reader:
            place, end = f"{name}:{start + 1}", header.line + reader.line_num
            if end - start > 1:
                _refuse_swallowed(lines[start:end], header, place, end)
            if any(cell.strip() for cell in cells[width:]):
                raise RefractalError(
                    f"{place}: {len(cells)} cells under a header of {width}; put quotes around a"
                    f" value that contains {header.delimiter!r}"
                )
            yield place, cells + [""] * (width - len(cells))
            start = end
    except csv.Error as error:
        raise RefractalError(
            f"{name}:{start + 1}: this row's quotes do not pair up ({error}); {_QUOTES}"
        ) from None


def _refuse_swallowed(lines: Sequence[str], header: _Header, place: str, end: int) -> None:
    """A cell may have several lines, but not lines that are trials."""
    rows = [row for line in lines if (row := _by_itself(line, header))]
    trials = [row for row in rows if _word(row["success"]) in _OUTCOMES]
    tasks = {row["task"] for row in trials}
    if sum(row["task"] in tasks for row in rows) > 1:
        raise RefractalError(
            f"{place}: a quote opens here and closes on line {end}, which would make the trials"
            f" between them the text of one cell; {_QUOTES}"
        )


def _refuse_trials_in_the_title(
    lines: Sequence[str], header: _Header, trials: Sequence[Trial], name: str
) -> None:
    """Sorting a sheet together with its header puts some there."""
    for number, line in enumerate(lines[: header.line], 1):
        if not (row := _by_itself(line, header)):
            continue
        signs = sum(
            any(getattr(trial, each).casefold() == row[each].casefold() for trial in trials)
            for each in row.keys() - {"success"}
        ) + (_OUTCOMES.get(_word(row["success"])) is not None)
        # A title may name the task or say yes. But a trial need not share a name with the rest in
        # a sheet of one checkpoint, and nothing is a title inside the header's own quotes.
        is_bare = "checkpoint" not in row and _word(row["success"]) in _OUTCOMES
        if signs >= (1 if is_bare or number >= header.first else 2):
            raise RefractalError(
                f"{name}:{number}: a trial, though the header ends only on line {header.line}; move"
                " the header to the top, and close any quote that is open in it"
            )


def _refuse_stray_null(trials: Sequence[Trial]) -> None:
    """It may name a policy that does nothing. A lost name shows as a gap in another's trials."""
    if not (nulls := [trial for trial in trials if trial.checkpoint.casefold() == _NULL]):
        return
    rows = Counter((t.checkpoint.casefold(), t.task, t.scenario) for t in trials)
    others = {name for name, _, _ in rows} - {_NULL}

    def is_beside_all(trial: Trial) -> bool:
        numbers = {rows[name, trial.task, trial.scenario] for name in others}
        return len(numbers) < 2 and 0 not in numbers

    if not any(map(is_beside_all, nulls)):
        raise RefractalError(
            f"{nulls[0].place}: checkpoint is {nulls[0].checkpoint} only where another lacks a"
            " trial; fill in its name, or give a checkpoint that is called so another name"
        )


def _by_itself(line: str, header: _Header) -> dict[str, str] | None:
    """The row that a line would be, with its quotes heeded or not, if it has a trial's names."""
    columns = {each: index for each, index in header.columns.items() if each != "seed"}
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        with suppress(csv.Error, IndexError):
            (cells,) = csv.reader(
                [line], delimiter=header.delimiter, skipinitialspace=True, quoting=quoting
            )
            row = {each: _clean(cells[index]) for each, index in columns.items()}
            if all(row[each] for each in columns if each != "success"):
                return None if _is_header(row) else row
    return None


def _is_header(row: dict[str, str]) -> bool:
    return row["task"].casefold() in row and {*map(str.casefold, row.values())} == row.keys()


def _word(success: str) -> str:
    return whole[1] if (whole := _WHOLE.fullmatch(success)) else success.casefold()


def _trial(row: dict[str, str], place: str) -> Trial:
    named = _COLUMNS[row["checkpoint"].casefold() == _NULL : 3]
    for each in (each for each in named if _NO_NAME.fullmatch(row[each])):
        raise RefractalError(
            f"{place}: {each} is {row[each] or 'blank'}; fill it in on every row, or delete a row"
            " that is no trial"
        )
    for each in (each for each in _COLUMNS[:3] if _DITTO.fullmatch(row[each].casefold())):
        raise RefractalError(
            f"{place}: {each} is the ditto mark {row[each]}, whose meaning changes when the sheet"
            " is sorted; write the name on every row"
        )
    if (word := _word(row["success"])) not in _OUTCOMES:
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
