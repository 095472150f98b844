"""Short episodes that find a fault before a run does."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from refractal.api.observation import Floats
from refractal.api.simulator import BatchAdapter
from refractal.catalog.schema import Perturbation
from refractal.errors import RefractalError
from refractal.loop.acting import NOT_FINITE
from refractal.loop.loop import run_episodes
from refractal.loop.trial import Outcome, Setup, Trial


class Idle:
    """A policy of zeros, for looking at a scene without loading a checkpoint."""

    def __init__(self, worlds: BatchAdapter) -> None:
        self._size = worlds.action_spec.size

    def act_batch(self, observations: Any, episodes: Sequence[Any]) -> Floats:
        return np.zeros((len(episodes), self._size))


def rehearse(
    worlds: BatchAdapter,
    setup: Setup,
    rows: Sequence[str],
    perturbations: tuple[Perturbation, ...] = (),
) -> Outcome:
    """The first of up to three episodes to end without a fault, or a refusal that gives the fault.

    A fault in some scenarios only is left to the run, which records it as an error. The last try
    has the whole budget, since an extractor may need more than one step.
    """
    brief = attrs.evolve(setup, task=attrs.evolve(setup.task, max_steps=1))
    for attempt, row in ((brief, rows[0]), (brief, rows[len(rows) // 2]), (setup, rows[-1])):
        # Two where they fit, since array code may handle only its first row.
        trials = [Trial(params=row, perturbations=perturbations)] * min(worlds.width, 2)
        outcome, *_ = run_episodes(worlds, attempt, trials)
        if outcome.ending.cause == "unearned" and attempt is brief:
            continue  # nothing was tried in it
        # A refusal here may be due to the one step, or to an effect that fired too early.
        is_refused = outcome.ending.cause in ("refused", "unearned")
        if is_refused or outcome.ending.detail in (None, NOT_FINITE):
            return outcome
    raise RefractalError(str(outcome.ending.detail))
