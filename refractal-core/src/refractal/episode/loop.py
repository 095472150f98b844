"""The one episode loop, for every engine and batch width."""

import json
import time
from collections.abc import Callable, Iterable, Iterator

import attrs
import numpy as np

from refractal.episode.acting import Actor
from refractal.episode.adapter import BatchAdapter, BatchReport, Indices, Start
from refractal.episode.images import asked_of_scene
from refractal.episode.lanes import Ending, Lanes
from refractal.episode.lifting import Lifted
from refractal.episode.observing import Observer
from refractal.episode.perturbing import Perturber
from refractal.episode.policy import Episode, Hosted
from refractal.episode.seating import Seating
from refractal.episode.tape import Tape
from refractal.episode.trial import Block, Outcome, Trial
from refractal.episode.unearned import Referee
from refractal.episode.watching import Goal, Meter
from refractal.errors import FAULTS, describe

_WORTH_MEASURING = ("predicate", "terminated", "truncated", "timeout")


def run_episodes(
    worlds: BatchAdapter,
    block: Block,
    trials: Iterable[Trial],
    stopped: Callable[[], bool] = bool,
    at_once: int | None = None,
    announce: Callable[[Trial], object] = bool,
) -> Iterator[Outcome]:
    """Yield each trial's outcome as it ends; a free lane takes its next trial at once.

    `announce` hears of each just before it begins. Once `stopped()` is true, the episodes under
    way are dropped.
    """
    seating = Seating(trials, worlds.width, at_once or worlds.width, pinned=worlds.tolerance > 0)
    with block.importing():
        loop = _Loop(worlds, block, seating)
    return loop.run(stopped, announce)


def start_of(block: Block, trial: Trial) -> Start:
    return Start(
        params=json.loads(trial.params),
        seed=trial.seed,
        rng=trial.stream("world"),
        instruction=block.task.instruction,
        interface=asked_of_scene(block.interface),
        ref=block.scene.external.ref if block.scene.external else {},
        provider_ref=block.task.provider_ref,
        max_steps=block.task.max_steps,
    )


class _Loop:
    def __init__(self, worlds: BatchAdapter, block: Block, seating: Seating) -> None:
        self._worlds, self._block, task = worlds, block, block.task
        self._lanes = lanes = Lanes(worlds.width)
        if isinstance(worlds, Lifted):
            worlds.lanes = lanes
        self._perturber = Perturber(block, worlds, lanes)
        observer = Observer(block, worlds, lanes, self._perturber.observations)
        self._actor = Actor(block, worlds.action_spec.size, lanes, observer)
        self._tape = Tape(lanes, worlds.action_spec.size)
        self._goal = Goal("predicate", task.predicate, task.predicate_args, worlds, lanes)
        self._phases = {
            p.name: Goal(f"phase {p.name}, predicate", p.predicate, p.predicate_args, worlds, lanes)
            for p in task.phases
            if p.predicate
        }
        # A predicate that holds on the step of a fall must not hide the fall.
        self._termination_comes_first = bool(task.success or task.on_termination)
        self._referee = Referee(block, worlds, lanes, self._phases)
        self._meters = [Meter(metric, worlds, lanes) for metric in block.scene.metrics]
        self._followers = [meter for meter in self._meters if meter.follows_steps]
        self._seating, self._lanes_came_free = seating, True
        self._running: dict[int, Outcome] = {}
        # No lane reaches its budget before this tick, so most steps need not look.
        self._next_timeout = 0

    def run(
        self, stopped: Callable[[], bool], announce: Callable[[Trial], object]
    ) -> Iterator[Outcome]:
        lanes, actor, worlds, perturber = self._lanes, self._actor, self._worlds, self._perturber
        while not stopped():
            if self._lanes_came_free:
                self._lanes_came_free = False
                if taken := self._seating.take(actor.at_once()):
                    self._begin(taken, announce)
            if not self._running:
                return
            if lanes.tick in perturber.due:
                with self._referee.watching_writes(perturber.due[lanes.tick]):
                    perturber.fire()
            actor.decide()
            if perturber.actions:
                perturber.transform_actions(actor.actions)
            if lanes.ended:  # now, as the step might move the worlds that they ended in
                yield from self._finish()
                if not self._running:
                    continue
            self._tape.record(actor.actions)
            try:
                report = worlds.step_batch(actor.actions, lanes.live, actor.observe)
            except FAULTS as error:
                report = None
                lanes.fail_all("step", error)
            lanes.tick += 1
            self._judge(report)
            if lanes.ended:
                yield from self._finish()

    def _begin(self, taken: dict[int, Trial], announce: Callable[[Trial], object]) -> None:
        fresh, lanes, now = np.array(list(taken), np.intp), self._lanes, time.time()
        for lane, trial in taken.items():
            announce(trial)
            self._running[lane] = Outcome(trial=trial, lane=lane, started_at=now)
        lanes.begin(fresh)
        self._reset(fresh)
        for lane, trial in taken.items():
            if trial.perturbations:
                self._perturber.begin(lane, trial)
        instruction = self._block.task.instruction
        episodes = [
            Episode(rng=t.stream("policy"), seed=t.seed, instruction=instruction)
            for t in taken.values()
        ]
        if isinstance(self._worlds, Lifted):
            for lane, episode in zip(taken, episodes, strict=True):
                episode.task = dict(self._worlds.lane(lane).task_fields)
        self._actor.begin(fresh, episodes)
        for watcher in (self._goal, *self._phases.values(), *self._meters):
            watcher.begin(fresh[lanes.live[fresh]])
        self._referee.begin(taken)

    def _reset(self, fresh: Indices) -> None:
        """A scenario that cannot start is no error of those that were reset with it."""
        starts = [start_of(self._block, self._running[lane].trial) for lane in fresh.tolist()]
        self._referee.streams.update(zip(fresh.tolist(), (s.rng for s in starts), strict=True))
        try:
            self._worlds.reset_batch(fresh, starts)
            self._keep_states(fresh[self._lanes.live[fresh]], "start_state")
        except FAULTS as error:
            if len(fresh) == 1:
                self._lanes.fail_all("reset", error, fresh)
                return
            for half in np.array_split(fresh, 2):
                self._reset(half)

    def _keep_states(self, lanes: Indices, field: str) -> None:
        if len(lanes):
            states = np.array(self._worlds.state_batch(lanes), np.float64)
            for lane, state in zip(lanes.tolist(), states, strict=True):
                setattr(self._running[lane], field, state)

    def _judge(self, report: BatchReport | None) -> None:
        lanes = self._lanes
        if report:
            lanes.end_each(report.diverged, "diverged")
        for lane, fault in report.errors.items() if report else ():
            lanes.fail(lane, "step", fault)
        for meter in self._followers:
            meter.update()
        for phase in self._phases.values():
            phase.update(report)
        reached = self._goal.update(report)
        if report and self._termination_comes_first:
            lanes.end_each(report.terminated, "terminated")
        for lane in reached:
            lanes.end(lane, "predicate")
        if report:
            lanes.end_each(report.terminated, "terminated")
            lanes.end_each(report.truncated, "truncated")
        self._referee.follow(report)
        if lanes.tick >= self._next_timeout:
            budget = self._block.task.max_steps
            for lane in np.flatnonzero(lanes.live & (lanes.began + budget <= lanes.tick)).tolist():
                lanes.end(lane, "timeout")
            self._next_timeout = int(lanes.began[lanes.live].min(initial=lanes.tick)) + budget

    def _finish(self) -> list[Outcome]:
        ended, self._lanes.ended = self._lanes.ended, {}
        outcomes = [self._running[lane] for lane in ended]
        for outcome in outcomes:
            outcome.ending = ended[outcome.lane]
            self._perturber.finish(outcome)
        self._read_final_states([outcome for outcome in outcomes if not outcome.errored])
        for meter in self._meters:
            _measure(meter, [o for o in outcomes if o.ending.cause in _WORTH_MEASURING])
        now = time.time()
        for lane, fault in self._actor.end(ended).items():
            if not self._running[lane].errored:
                _spoil(self._running[lane], f"policy: {describe(fault)}")
        for outcome in outcomes:
            if isinstance(self._block.policy, Hosted):
                self._tell_host(self._block.policy, outcome)
            if not outcome.errored:
                outcome.actions = self._tape.of(outcome.lane, outcome.ending.steps)
            outcome.duration_sec = now - outcome.started_at
            for phase in () if outcome.errored else self._block.task.phases:
                is_void = phase.name in self._referee.void[outcome.lane]
                goal = None if is_void else self._phases.get(phase.name)
                outcome.phases[phase.name] = goal.reached.item(outcome.lane) if goal else None
            del self._running[outcome.lane]
        self._seating.release(ended)
        self._lanes_came_free = True
        return outcomes

    def _tell_host(self, policy: Hosted, outcome: Outcome) -> None:
        task = self._block.task
        success, _ = outcome.verdict(task.success, task.on_termination)
        try:
            policy.end_episode(outcome.lane, success, outcome.ending.steps)
        except FAULTS as error:
            if not outcome.errored:
                _spoil(outcome, f"policy: {describe(error)}")

    def _read_final_states(self, outcomes: list[Outcome]) -> None:
        try:
            self._keep_states(_lanes_of(outcomes), "final_state")
        except FAULTS as error:
            for outcome in outcomes:
                _spoil(outcome, f"state: {describe(error)}")
        for outcome in outcomes:
            # Not every adapter notices.
            if outcome.final_state is not None and np.isnan(outcome.final_state).any():
                outcome.ending = attrs.evolve(outcome.ending, cause="diverged")


def _lanes_of(outcomes: list[Outcome]) -> Indices:
    return np.array([outcome.lane for outcome in outcomes], np.intp)


def _spoil(outcome: Outcome, message: str) -> None:
    outcome.ending = Ending("exception", outcome.ending.steps, message)
    outcome.metrics.clear()


def _measure(meter: Meter, outcomes: list[Outcome]) -> None:
    results = meter.results(_lanes_of(outcomes)) if outcomes else []
    for outcome, result in zip(outcomes, results, strict=True):
        if isinstance(result, str):
            _spoil(outcome, result)
        else:
            outcome.metrics.update(result)
