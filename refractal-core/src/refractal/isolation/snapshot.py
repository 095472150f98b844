"""The state that a policy's own code can reach, from its class and from an instance."""

import dis
import io
import itertools
import random
import sys
from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from refractal.isolation.files import own_file
from refractal.isolation.holders import (
    Entries,
    Holder,
    Items,
    Named,
    Numbers,
    Position,
    Seeded,
    Tensor,
    has_a_seed,
)

# Larger arrays are taken to be weights, and anything past so many objects to be data.
_MOST_NUMBERS, _MOST_OBJECTS = 2**14, 50_000
_PLAIN = (int, float, complex, str, bytes, bool, type(None), np.generic)
_LOADS = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_METHOD")
_TORCH_MODULE = "torch.nn.modules.module.Module"


def _names_in(code: CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _consulted_in(code: CodeType) -> set[str]:
    steps = [each for each in dis.get_instructions(code) if each.opname not in ("SWAP", "COPY")]
    reads: Counter[str] = Counter()
    for before, step in itertools.pairwise(steps):
        if step.opname in _LOADS:
            reads[step.argval] += 1
            if step.argval in ("append", "add", "extend") and before.opname in _LOADS:
                reads[before.argval] -= 1
        elif step.opname.startswith("STORE_") and before.argrepr == "+=":
            reads[step.argval] -= 1
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(+reads).union(*map(_consulted_in, inner))


class Snapshot:
    """`shared` is what all instances of the class can reach, and `own` what only this one can.

    Only the user's own objects and the class's package are entered, since a library's client or
    logger must not be wound back. `generators` are the shared ones with no seed that we can see,
    and `iterators` the shared ones.
    """

    def __init__(self, cls: Any, instance: Any = None) -> None:
        self._package = str(getattr(cls, "__module__", "")).partition(".")[0]
        self._instance = instance
        self.generators: list[Any] = []
        self.iterators: list[Holder] = []
        self._functions: set[CodeType] = set()
        # The instance may hold further classes and functions, so a first walk finds those.
        self._code: dict[int, tuple[str, Any]] = {id(cls): (getattr(cls, "__name__", ""), cls)}
        self._walk([("self", instance)], set(), is_shared=False)
        seen: set[int] = set()
        self.shared = self._walk([*self._code.values()], seen, is_shared=True)
        self.own = self._walk([("self", instance)], seen, is_shared=False)

    @property
    def can_be_restored(self) -> bool:
        return not any(isinstance(holder, Position) for holder in self.own)

    def consulted(self) -> set[str]:
        """The names that the code reads, other than to count up or append to them."""
        return {name for code in self._functions for name in _consulted_in(code)}

    def forget_instance(self) -> None:
        """So that a large model's memory can go to the next instance."""
        self._instance, self.own = None, []

    def _walk(self, roots: list[tuple[str, Any]], seen: set[int], is_shared: bool) -> list[Holder]:
        holders: list[Holder] = []
        scopes: dict[int, Named] = {}
        pending = deque(roots)
        while pending and len(seen) < _MOST_OBJECTS:
            name, thing = pending.popleft()
            if isinstance(thing, _PLAIN) or id(thing) in seen:
                continue
            if isinstance(thing, type | _Globals) and not is_shared:
                self._code[id(thing)] = name, thing
                continue
            seen.add(id(thing))
            if isinstance(thing, _Globals):
                self._code[id(thing)] = name, thing  # alive, so that its id is no other object's
                pending += self._scopes(thing, scopes)
                continue
            for holder in self._holders(name, thing, is_shared):
                holders.append(holder)
                if isinstance(holder, Entries):
                    pending += ((f"{name}.{key}", value) for key, value in holder.saved.items())
                elif isinstance(holder, Items):
                    pending += ((name, each) for each in holder.saved)
            pending += self._parts(name, thing)
        return [*holders, *scopes.values()]

    def _enters(self, module: object) -> bool:
        is_its_own = str(module).partition(".")[0] == self._package
        return is_its_own or bool(own_file(sys.modules.get(str(module))))

    def _holders(self, name: str, thing: Any, is_shared: bool) -> Iterator[Holder]:
        torch = sys.modules.get("torch")
        if isinstance(thing, dict):
            yield Entries(name, thing)
        elif isinstance(thing, list | set | deque | bytearray):
            yield Items(name, thing)
        elif isinstance(thing, np.ndarray):
            if thing.size <= _MOST_NUMBERS and thing.flags.writeable and not thing.dtype.hasobject:
                yield Numbers(name, thing)
        elif torch and isinstance(thing, torch.Tensor):
            is_weight = thing.requires_grad or isinstance(thing, torch.nn.Parameter)
            if not (is_weight or thing.is_meta or thing.is_sparse or thing.numel() > _MOST_NUMBERS):
                yield Tensor(name, thing)
        elif isinstance(thing, np.random.Generator | np.random.RandomState | random.Random) or (
            torch and isinstance(thing, torch.Generator)
        ):
            if has_a_seed(thing):
                yield Seeded(name, thing)
            elif is_shared and not isinstance(thing, random.SystemRandom):
                self.generators.append(thing)
        elif isinstance(thing, CellType):
            yield Named(name, thing, ["cell_contents"])
        elif isinstance(thing, Iterator) and not isinstance(thing, io.IOBase):
            if is_shared:
                self.iterators.append(Position(name, thing))
            else:
                yield Position(name, thing)
        if self._has_fields(thing):
            if hasattr(thing, "__dict__"):
                yield Named(name, thing)
            slots = [s for base in type(thing).__mro__ for s in vars(base).get("__slots__", ())]
            if slots := [slot for slot in slots if slot[:2] != "__"]:
                yield Named(name, thing, slots)

    def _has_fields(self, thing: Any) -> bool:
        if isinstance(thing, type | FunctionType):
            return self._enters(thing.__module__)
        kinds = {f"{base.__module__}.{base.__name__}" for base in type(thing).__mro__}
        is_open = kinds & {"types.SimpleNamespace", "argparse.Namespace", _TORCH_MODULE}
        return thing is self._instance or bool(is_open) or self._enters(type(thing).__module__)

    def _parts(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        """What it leads to, other than through something that can be assigned."""
        if isinstance(thing, tuple | frozenset):
            yield from ((name, each) for each in thing)
        elif isinstance(thing, MethodType | staticmethod | classmethod):
            yield from ((name, each) for each in (thing.__func__, getattr(thing, "__self__", None)))
        elif isinstance(thing, property):
            yield name, thing.fget
        elif isinstance(thing, partial):
            yield from ((name, each) for each in (thing.func, thing.args, thing.keywords))
        elif isinstance(thing, FunctionType):
            if self._enters(thing.__globals__.get("__name__")):
                self._functions.add(thing.__code__)
                yield from zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
                yield from ((name, each) for each in (thing.__defaults__, thing.__kwdefaults__))
                yield name, _Globals(thing.__globals__, _names_in(thing.__code__))
            yield name, vars(thing).get("__wrapped__")
        elif isinstance(thing, type):
            yield from ((base.__name__, base) for base in thing.__bases__)
            if self._enters(thing.__module__):
                yield from ((name, vars(thing).get(k)) for k in ("__init__", "__call__", "__new__"))
        elif self._enters(type(thing).__module__):
            yield type(thing).__name__, type(thing)

    def _scopes(self, used: "_Globals", scopes: dict[int, Named]) -> Iterator[tuple[str, Any]]:
        """A function's names, in its own module and in the modules that it could mean."""
        spaces = [used.space]
        spaces += (vars(sys.modules[n]) for n in used.names if n in sys.modules and self._enters(n))
        for space in spaces:
            label = str(space.get("__name__"))
            scope = scopes.setdefault(id(space), Named(label, space, ()))
            scope.names = (scope.names or set()) | used.names
            for key in used.names & space.keys():
                value = scope.saved[key] = space[key]
                if not isinstance(value, ModuleType):
                    yield f"{label}.{key}", value
                elif self._enters(value.__name__) and all(vars(value) is not s for s in spaces):
                    spaces.append(vars(value))


class _Globals:
    def __init__(self, space: dict[str, Any], names: set[str]) -> None:
        self.space, self.names = space, {name for name in names if name[:2] != "__"}
