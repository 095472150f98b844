"""One worker: its assignments in order, less the episodes that are done already."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import attrs

from refractal.catalog import identity
from refractal.episode.adapter import BatchAdapter
from refractal.episode.loop import run_episodes
from refractal.episode.trial import Trial
from refractal.plan.expansion import scenarios
from refractal.plan.model import Assignment, PlannedCheckpoint, Worker
from refractal.results.folder import WritableResults
from refractal.run.history import History
from refractal.run.hosting import Host
from refractal.run.recording import Recorder, row_of

ATTEMPTS = 3


@attrs.frozen(kw_only=True)
class Shift:
    """What all the episodes of one worker's run share."""

    host: Host
    worker: Worker
    history: History
    recorder: Recorder
    versions: str
    stop: threading.Event


def run_worker(
    host: Host, worker: Worker, results: WritableResults, versions: str, stop: threading.Event
) -> None:
    """Run until done or until `stop` is set. Local modules must be importable."""
    shift = Shift(
        host=host,
        worker=worker,
        history=History(results, {each.task for each in worker.assignments}),
        recorder=Recorder(results, worker.id, host.plugins),
        versions=versions,
        stop=stop,
    )
    concurrent = host.plan.experiment.execution_mode == "concurrent"
    with shift.recorder.publishing():
        for _, assignments in itertools.groupby(worker.assignments, lambda each: each.scene):
            (_side_by_side if concurrent else _in_turn)(shift, list(assignments))


def _in_turn(shift: Shift, assignments: Sequence[Assignment]) -> None:
    with closing(_Stage(shift)) as stage:
        for assignment in assignments:
            for checkpoint in shift.host.plan.experiment.checkpoints:
                stage.play(assignment, checkpoint)


def _side_by_side(shift: Shift, assignments: Sequence[Assignment]) -> None:
    # Each simulator stays on one thread from opening to closing, as a GL context must.
    with ExitStack() as stack:
        arms = []
        for checkpoint in shift.host.plan.experiment.checkpoints:
            thread, stage = stack.enter_context(ThreadPoolExecutor(1)), _Stage(shift)
            stack.callback(thread.submit, stage.close)
            arms.append((thread, stage, checkpoint))
        try:
            for assignment in assignments:
                playing = [thread.submit(stage.play, assignment, c) for thread, stage, c in arms]
                for future in wait(playing, return_when=FIRST_EXCEPTION).done:
                    future.result()
        except BaseException:
            shift.stop.set()
            raise


class _Stage:
    """A simulator, opened only once there is an episode for it."""

    def __init__(self, shift: Shift) -> None:
        self._shift = shift
        self._worlds: BatchAdapter | None = None

    def close(self) -> None:
        if self._worlds:
            self._worlds.close()

    def play(self, assignment: Assignment, checkpoint: PlannedCheckpoint) -> None:
        shift = self._shift
        pending = _pending(shift, assignment, checkpoint)
        if shift.stop.is_set() or (first := next(pending, None)) is None:
            return
        worlds = self._worlds = self._worlds or shift.host.open(shift.worker, assignment)
        block = shift.host.block(assignment.task, checkpoint)
        trials: Iterable[Trial] = itertools.chain([first], pending)
        for attempt in range(1, ATTEMPTS + 1):
            again = []
            # Alone at the last, so that an episode that breaks its whole batch harms no other.
            at_once = 1 if attempt == ATTEMPTS else None
            for outcome in run_episodes(worlds, block, trials, shift.stop.is_set, at_once):
                shift.recorder.add(row_of(outcome, block.task, worlds))
                if outcome.ending.cause == "exception":
                    tag = outcome.trial.tag
                    again.append(
                        attrs.evolve(outcome.trial, tag=tag | {"attempt": tag["attempt"] + 1})
                    )
            if not (trials := again):
                return


def _pending(shift: Shift, assignment: Assignment, planned: PlannedCheckpoint) -> Iterator[Trial]:
    experiment = shift.host.plan.experiment
    scene, task_hash = experiment.scenes[assignment.scene], experiment.task_hash(assignment.task)
    checkpoint = identity.checkpoint_text(planned.checkpoint.id, planned.hash)
    unit_task = task_hash if scene.facts.starts_belong_to_task else None
    shared = {
        "checkpoint_id": planned.checkpoint.id,
        "checkpoint_hash": planned.hash,
        "scene_id": assignment.scene,
        "scene_hash": scene.hash,
        "task_id": assignment.task,
        "task_hash": task_hash,
        "worker_id": shift.worker.id,
        "versions": shift.versions,
    }
    every = scenarios(experiment.sets_of(assignment.task))
    for scenario in itertools.islice(every, assignment.start, assignment.stop):
        scenario_hash, base = scenario.digest.hex(), identity.scenario_digest(scenario.params).hex()
        known = shared | {
            "unit_id": identity.unit_id(scene.hash, base, unit_task),
            "scenario_set": scenario.scenario_set,
            "scenario_hash": scenario_hash,
            "base_scenario_hash": base,
            "params": scenario.params,
            "perturbations": scenario.perturbations,
            "perturbation_level": scenario.variant.level,
        }
        for seed in experiment.seed_range:
            episode_id = identity.episode_id(scene.hash, task_hash, scenario_hash, checkpoint, seed)
            if attempt := shift.history.next_attempt(episode_id):
                yield Trial(
                    params=scenario.params,
                    task_hash=task_hash,
                    base_scenario_hash=base,
                    seed=seed,
                    perturbations=scenario.variant.perturbations,
                    tag=known | {"episode_id": episode_id, "seed": seed, "attempt": attempt},
                )
