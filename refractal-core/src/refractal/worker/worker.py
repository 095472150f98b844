"""One worker: its assignments in order, less the episodes that are done already."""

import itertools
import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import cache

import attrs

from refractal.api.policy import ServedPolicy
from refractal.api.simulator import BatchAdapter
from refractal.errors import RefractalError
from refractal.hashing import canonical
from refractal.isolation.listening import telling
from refractal.loop.loop import run_episodes
from refractal.loop.trial import Outcome, Setup, Trial
from refractal.plan.model import Assignment, PlannedCheckpoint, Worker
from refractal.plan.work import pending_trials
from refractal.results.ledger import Ledger
from refractal.results.share import History, Share, writer_of
from refractal.results.store import Store
from refractal.worker.process import Host
from refractal.worker.recording import Recorder, Row, row_of

ATTEMPTS = 3
# One lost connection costs every episode of a batch a try.
SERVED_ATTEMPTS = 6
DEATHS = 3
HOPELESS = 20


@attrs.frozen(kw_only=True)
class Shift:
    """What all the episodes of one worker's run share."""

    host: Host
    worker: Worker
    history: History
    recorder: Recorder


class Stage:
    """A simulator, opened only once there is an episode for it.

    `suspects` are the episodes that were under way when a worker died. They have a stage of their
    own, and run one at a time, so that the next death has one cause.
    """

    def __init__(self, shift: Shift, suspects: bool = False) -> None:
        self._shift, self._host, self._suspects = shift, shift.host, suspects
        self._worlds: BatchAdapter | None = None

    def close(self) -> None:
        if self._worlds:
            self._worlds.close()

    def play(self, assignment: Assignment, checkpoint: PlannedCheckpoint) -> None:
        with telling(self._host.scene_trace(assignment.scene)):
            self._play(assignment, checkpoint)

    def _play(self, assignment: Assignment, checkpoint: PlannedCheckpoint) -> None:
        host, link = self._host, self._host.link
        pending = self._pending(assignment, checkpoint)
        if link.stopped() or (first := next(pending, None)) is None:
            return
        worlds = self._worlds = self._worlds or host.open(self._shift.worker, assignment)
        setup = host.setup(assignment.task, checkpoint, worlds)
        attempts = SERVED_ATTEMPTS if isinstance(setup.policy, ServedPolicy) else ATTEMPTS
        refusals = _Refusals()
        trials: Iterable[Trial] = map(refusals.check, itertools.chain([first], pending))
        for attempt in range(1, attempts + 1):
            again = []
            # Alone at the last, so that an episode that breaks its whole batch harms no other.
            at_once = 1 if attempt == attempts or self._suspects else None
            outcomes = run_episodes(worlds, setup, trials, link.stopped, at_once, self._announce)
            for outcome in outcomes:
                self._record(outcome, setup, worlds)
                refusals.note(outcome)
                if outcome.ending.cause == "exception":
                    tag = outcome.trial.tag | {"attempt": outcome.trial.tag["attempt"] + 1}
                    again.append(attrs.evolve(outcome.trial, tag=tag))
            if not (trials := again):
                return

    def _pending(self, assignment: Assignment, checkpoint: PlannedCheckpoint) -> Iterator[Trial]:
        settings, experiment = self._host.settings, self._host.plan.experiment
        history = self._shift.history
        for trial in pending_trials(
            experiment, assignment, checkpoint, history.next_attempt, settings.last_unit
        ):
            deaths = settings.deaths.get(trial.tag["episode_id"], [])
            if bool(deaths) != self._suspects:
                continue
            if len(deaths) < DEATHS:
                yield trial
                continue
            error = f"it ended its worker {len(deaths)} times: the process {deaths[-1]}"
            now = int(time.time() * 1e6)
            self._add(trial.tag | {"error": error, "error_kind": "crash", "started_at": now})

    def _announce(self, trial: Trial) -> None:
        if self._suspects:
            self._shift.recorder.publish()
        self._host.link.tell("began", trial.tag["episode_id"])

    def _record(self, outcome: Outcome, setup: Setup, worlds: BatchAdapter) -> None:
        if not self._host.settings.keep_actions:
            outcome.actions = None
        row = row_of(outcome, setup.task, worlds)
        if isinstance(setup.policy, ServedPolicy):
            row |= setup.policy.provenance
        self._add(row, None if setup.interface.cameras == () else worlds.drawn_by)
        self._host.link.tell("ended", row["episode_id"])

    def _add(self, row: Row, renderer: str | None = None) -> None:
        versions = _with_renderer(self._host.settings.versions, renderer)
        row |= {"worker_id": self._shift.worker.id, "versions": versions}
        self._shift.recorder.add(row)


@cache
def _with_renderer(versions: str, renderer: str | None) -> str:
    """Only the worker knows it, and two renderers draw one scene differently."""
    if renderer is None:
        return versions
    return canonical(json.loads(versions or "{}") | {"renderer": renderer})


class _Refusals:
    """Ends the run once the first episodes of a set of perturbations were all refused.

    Leaving out only the rest of them would let width and layout decide which episodes count.
    """

    def __init__(self) -> None:
        self._refused: Counter[str] = Counter()
        self._proven: set[str] = set()
        self._reasons: dict[str, str | None] = {}

    def note(self, outcome: Outcome) -> None:
        perturbations = outcome.trial.tag["perturbations"]
        if outcome.ending.cause == "refused":
            self._refused[perturbations] += 1
            self._reasons[perturbations] = outcome.ending.detail
        elif not outcome.errored and all(
            receipt["status"] == "fired"
            for receipt in outcome.receipts
            if receipt["event"] == "start"
        ):
            self._proven.add(perturbations)

    def check(self, trial: Trial) -> Trial:
        tag = trial.tag
        key = tag["perturbations"]
        if key not in self._proven and self._refused[key] >= HOPELESS:
            raise RefractalError(
                f"stopped early, as {self._refused[key]} episodes in a row were refused, of set"
                f" {tag['scenario_set']}, task {tag['task_id']} and checkpoint"
                f" {tag['checkpoint_id']}: {self._reasons[key]}\nFix the catalog, or run again to"
                " try the next ones."
            )
        return trial


def run_worker(host: Host, worker: Worker, store: Store) -> None:
    """Run until done or stopped. Local modules must be importable."""
    results = Share(store, host.plan, [worker])
    ledger = Ledger(store)

    def vouch() -> None:
        ledger.admit(host.loaded(), host.elsewhere)

    shift = Shift(
        host=host,
        worker=worker,
        history=History(results),
        recorder=Recorder(results, writer_of(host.plan, worker), host.plugins, vouch),
    )
    concurrent = host.plan.experiment.execution_mode == "concurrent"
    scenes = [list(own) for _, own in itertools.groupby(worker.assignments, lambda a: a.scene)]
    with shift.recorder.publishing():
        for assignments in scenes:
            (_side_by_side if concurrent else _in_turn)(shift, assignments)
        for assignments in scenes if host.settings.deaths else ():
            _in_turn(shift, assignments, suspects=True)


def _in_turn(shift: Shift, assignments: Sequence[Assignment], suspects: bool = False) -> None:
    with closing(Stage(shift, suspects)) as stage:
        for assignment in assignments:
            for checkpoint in shift.host.checkpoints:
                order = shift.host.plan.experiment.checkpoints.index(checkpoint)
                shift.host.link.await_turn(
                    int(suspects), shift.worker.assignments.index(assignment), order
                )
                stage.play(assignment, checkpoint)


def _side_by_side(shift: Shift, assignments: Sequence[Assignment]) -> None:
    # Each simulator stays on one thread from opening to closing, as a GL context must.
    with ExitStack() as stack:
        arms = []
        for checkpoint in shift.host.checkpoints:
            thread, stage = stack.enter_context(ThreadPoolExecutor(1)), Stage(shift)
            stack.callback(thread.submit, stage.close)
            arms.append((thread, stage, checkpoint))
        try:
            for assignment in assignments:
                shift.host.link.await_turn(0, shift.worker.assignments.index(assignment))
                playing = [thread.submit(stage.play, assignment, c) for thread, stage, c in arms]
                for future in wait(playing, return_when=FIRST_EXCEPTION).done:
                    future.result()
        except BaseException:
            shift.host.link.stop.set()
            raise
