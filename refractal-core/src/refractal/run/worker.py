"""One worker: its assignments in order, less the episodes that are done already."""

import itertools
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

from refractal.plan.model import Assignment, Worker
from refractal.results.store import Store
from refractal.run.history import History
from refractal.run.hosting import Host
from refractal.run.ledger import Ledger
from refractal.run.recording import Recorder
from refractal.run.share import Share, writer_of
from refractal.run.stage import Shift, Stage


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
