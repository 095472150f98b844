"""A compact letter display: two items share a letter unless they were told apart."""

from collections.abc import Iterable, Sequence
from string import ascii_letters


def letters(ranked: Sequence[str], apart: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """The first item gets `a`. None when the alphabet is too short for the groups."""
    groups = {frozenset(ranked)}
    for first, second in apart:
        split = {
            part
            for group in groups
            for part in (
                (group - {first}, group - {second}) if {first, second} <= group else [group]
            )
        }
        groups = {group for group in split if not any(group < other for other in split)}
        if len(groups) > len(ascii_letters):
            return None
    ordered = sorted(groups, key=lambda group: sorted(map(ranked.index, group)))
    named = list(zip(ascii_letters, ordered, strict=False))
    return {item: "".join(letter for letter, group in named if item in group) for item in ranked}
