"""The timelines of a batch. Lanes that are not perturbed cost nothing here."""

from collections import defaultdict
from typing import Any

import numpy as np

from refractal.episode.adapter import BatchAdapter, Floats, Observation
from refractal.episode.lanes import Ending, Lanes
from refractal.episode.receipts import Refused
from refractal.episode.timeline import Timeline
from refractal.episode.trial import Block, Outcome, Trial
from refractal.episode.windows import Signal
from refractal.errors import FAULTS, describe


class Perturber:
    """`due` is by tick, and the others by lane; each is empty while there is nothing to do."""

    def __init__(self, block: Block, worlds: BatchAdapter, lanes: Lanes) -> None:
        self._block, self._worlds, self._lanes = block, worlds, lanes
        self._timelines: dict[int, Timeline] = {}
        self.due: dict[int, dict[int, Timeline]] = defaultdict(dict)
        self.observations: dict[int, Signal] = {}
        self.actions: dict[int, Signal] = {}

    def begin(self, lane: int, trial: Trial) -> None:
        lanes, worlds, began = self._lanes, self._worlds, self._lanes.tick
        try:
            timeline = Timeline(
                trial,
                self._block,
                worlds.lane(lane),
                worlds.action_spec,
                lambda: lanes.tick - began,
            )
        except FAULTS as error:
            lanes.fail(lane, "perturbation", error)
            return
        self._timelines[lane] = timeline
        for step in timeline.steps:
            self.due[began + step][lane] = timeline
        if timeline.observations:
            self.observations[lane] = timeline.observations
        if timeline.actions:
            self.actions[lane] = timeline.actions

    def fire(self) -> None:
        lanes = self._lanes
        for lane, timeline in self.due.pop(lanes.tick).items():
            try:
                if lanes.live[lane]:
                    timeline.fire()
            except FAULTS as error:
                lanes.fail(lane, "perturbation", error)

    def transform_actions(self, actions: Floats) -> None:
        for lane, signal in self.actions.items():
            try:
                if self._lanes.live[lane]:
                    parts: Observation = {str(i): value for i, value in enumerate(actions[lane])}
                    actions[lane] = np.array(list(signal.send(parts).values()))
            except FAULTS as error:
                self._lanes.fail(lane, "perturbation", error)

    def finish(self, outcome: Outcome) -> None:
        lane = outcome.lane
        if (timeline := self._timelines.pop(lane, None)) is None:
            return
        self.observations.pop(lane, None)
        self.actions.pop(lane, None)
        for tick in (self._lanes.began.item(lane) + step for step in timeline.steps):
            waiting: dict[int, Any] = self.due[tick]
            waiting.pop(lane, None)
            if not waiting:
                del self.due[tick]
        ending = outcome.ending
        try:
            # A world that diverged or terminated may have reset itself.
            timeline.close(world_is_intact=ending.cause in ("predicate", "timeout"))
        except Refused as error:
            outcome.ending = (
                ending if outcome.errored else Ending("refused", ending.steps, str(error))
            )
        except FAULTS as error:
            outcome.ending = Ending("exception", ending.steps, f"perturbation: {describe(error)}")
        outcome.receipts = [receipt.to_row(ending.steps) for receipt in timeline.receipts]
