"""Refusals: what Refractal raises sooner than produce a wrong number."""

import difflib
from collections.abc import Iterable


class RefractalError(Exception):
    """A refusal. Its message names the place, the cause and the remedy; commands exit with 2."""


class CatalogError(RefractalError):
    """Every fault found in a catalog, one line each in `problems`."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))


class StorageError(RefractalError):
    """Results could not be written, as on a full disk. The run is incomplete: exit 3."""


def did_you_mean(name: str, known: Iterable[str], *, listing: bool = True) -> str:
    """The end of a message about an unknown `name`: the nearest known name, or a few of them."""
    by_folded = {candidate.casefold(): candidate for candidate in sorted(known)}
    # A guess must be closer when "it is none of these" is a likely answer.
    cutoff = 0.6 if listing else 0.85
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff):
        return f"; did you mean {by_folded[close[0]]}?"
    names = list(by_folded.values())
    if not (names and listing):
        return ""
    return f"; known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}"


def describe(error: BaseException) -> str:
    """An exception from somebody else's code, on one line with where it was raised."""
    if isinstance(error, RefractalError):
        return str(error)
    text = f"{type(error).__name__}: {error}".strip()
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    if frame is None or frame.tb_frame.f_globals.get("__name__", "").startswith("refractal."):
        return text
    return f"{text} (in {frame.tb_frame.f_globals.get('__name__')}, line {frame.tb_lineno})"
