"""What a function's bytecode says of the names that it uses."""

import dis
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from types import CodeType

_LOADS = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_METHOD")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)


def names_in(code: CodeType) -> set[str]:
    return {name for each in _nested(code) for name in each.co_names}


def uses(functions: Iterable[CodeType]) -> tuple[set[str], set[str]]:
    """The names that they read, and those that they only count up or append to."""
    reads: Counter[str] = Counter()
    added = set()
    for code in (each for function in functions for each in _nested(function)):
        steps = [each for each in dis.get_instructions(code) if each.opname not in ("SWAP", "COPY")]
        for before, step in itertools.pairwise(steps):
            reads.update([step.argval] if step.opname in _LOADS else [])
            if step.argval in ("append", "add", "extend") and before.opname in _LOADS:
                name = before.argval
            elif step.opname.startswith("STORE_") and before.argrepr == "+=":
                name = step.argval
            else:
                continue
            reads[name] -= 1
            added.add(name)
    return set(+reads), added.difference(+reads)
