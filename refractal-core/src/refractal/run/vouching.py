"""Whether what a process has loaded is what its plan says, and each checkpoint's own."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from refractal.build.weights import REVISION, verify_weights
from refractal.catalog.modules import local_sources
from refractal.errors import RefractalError
from refractal.isolation.files import name_of, plain_path
from refractal.isolation.keeping import Keeper
from refractal.isolation.loaded import Loaded
from refractal.isolation.tracing import Tracer
from refractal.plan.model import Plan
from refractal.run.changed import REPLAN


class Voucher:
    def __init__(self, plan: Plan, tracer: Tracer, providers: Mapping[str, str]) -> None:
        self._plan, self._tracer = plan, tracer
        experiment = plan.experiment
        measuring = [each.metric_sources for each in experiment.scenes.values()]
        hashed = [each.sources for each in experiment.checkpoints]
        hashed += (each.sources for each in experiment.tasks.values())
        hashed += (each.facts.identity.get("sources", {}) for each in experiment.scenes.values())
        self._digests = {name: d for some in (*hashed, *measuring) for name, d in some.items()}
        # A change to these is a change of conditions, which the user may choose to allow.
        self._conditions = set().union(*measuring, local_sources(plan.root, providers.values()))
        self._conditions.difference_update(*hashed)
        self._size, self._loaded = -1, Loaded()
        self._weights_read: set[tuple[str, str]] = set()

    def loaded(self) -> Loaded:
        """What the plan does not pin already. It refuses a pinned file that was found changed."""
        if (size := self._tracer.size()) != self._size:
            self._loaded, self._size = self._vouched(self._tracer.loaded()), size
        return self._loaded

    def _vouched(self, loaded: Loaded) -> Loaded:
        if changed := {n for _, n, digest in loaded.read if self._digests.get(n, digest) != digest}:
            raise RefractalError(
                f"{', '.join(sorted(changed))} changed after the plan was made, and no episode was"
                f" stored with the new content; put it back, or {REPLAN}"
            )
        left = {each for each in loaded.read if each[1] not in self._conditions}
        root = self._plan.root
        for planned in self._plan.experiment.checkpoints:
            path = plain_path(root, planned.checkpoint.path)
            under = f"{name_of(path, root)}/"
            # A hub's client keeps its files elsewhere, and may fetch them late.
            under = "" if (planned.weights or "").startswith(REVISION) else under
            own = {e for e in left if e[0] == planned.hash and f"{e[1]}/".startswith(under)}
            if planned.weights and {each[1:] for each in own} - self._weights_read:
                verify_weights(root, planned.checkpoint, planned.weights)
                self._weights_read |= {each[1:] for each in own}
        return attrs.evolve(loaded, read=frozenset(left))


def collisions(tracer: Tracer, policies: Mapping[str, Any], hashes: list[str]) -> Iterator[str]:
    """`policies` are those that this process has loaded, and `hashes` theirs."""
    yield from tracer.collisions
    for first, second in itertools.combinations(map(tracer.traces.__getitem__, hashes), 2):
        for name in first.settings.keys() & second.settings.keys():
            if first.settings[name] != second.settings[name]:
                yield f"{first.label} and {second.label} both change {name}"
    keepers = {name: each for name, each in policies.items() if isinstance(each, Keeper)}
    for (one, keeper), (other, later) in itertools.combinations(keepers.items(), 2):
        if keeper.shares_state_with(later):
            yield f"checkpoints {one} and {other} keep state in one module or class"
