"""What `run`, `eval` and `demo` share: the progress bar, and the way on."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from refractal.cli.options import chatter_to_stderr
from refractal.cli.views import console, counted, percent, say
from refractal.results.status import Status, Tally


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """An event that either of them sets. A second Ctrl-C interrupts."""
    stop = threading.Event()

    def ask_to_stop(number: int, _frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        # Not here: this thread may be inside `stop.wait`, holding the event's lock.
        threading.Thread(target=stop.set).start()

    earlier = {
        number: signal.signal(number, ask_to_stop) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


_LOG_EVERY_SEC = 30


def _running_rate(tally: Tally) -> str:
    errors = f", {counted(tally.errors, 'error')}" if tally.errors else ""
    return f"{percent(tally.rate)} succeeded{errors}" if tally.done or errors else ""


class _Bars:
    """A bar for each checkpoint on a terminal; elsewhere, a line now and then."""

    def __init__(self) -> None:
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[rate]}", markup=False),
            console=console(stderr=True),
            transient=True,
            refresh_per_second=2,
        )
        self._bars: dict[str, TaskID] = {}
        self._logged = time.monotonic()

    def update(self, status: Status) -> None:
        if self.progress.console.is_terminal:
            self.progress.start()
            for name, tally in status.checkpoints.items():
                ended = tally.planned - tally.left
                if name not in self._bars:
                    self._bars[name] = self.progress.add_task(
                        name, total=tally.planned, completed=ended, rate=""
                    )
                self.progress.update(self._bars[name], completed=ended, rate=_running_rate(tally))
        elif time.monotonic() > self._logged + _LOG_EVERY_SEC:
            self._logged = time.monotonic()
            arms = status.checkpoints.items()
            say(
                "; ".join(f"{n} {t.done}/{t.planned} {_running_rate(t)}" for n, t in arms),
                stderr=True,
            )


@contextmanager
def attended() -> Iterator[tuple[Callable[[Status], None], threading.Event]]:
    """A progress callback, and an event that Ctrl-C or SIGTERM sets."""
    bars = _Bars()
    with stop_on_signals() as stop, chatter_to_stderr():
        try:
            yield bars.update, stop
        finally:
            if bars.progress.live.is_started:
                bars.progress.stop()


def conclude(status: Status) -> int:
    """Say how to go on from a run that is not complete, and give the exit code for it."""
    total = status.total
    if status.decided:
        say(f"Stopped after {total.done:,} of {total.planned:,} episodes: {status.decided}", True)
    if status.complete:
        return 0
    if status.refused == total.errors and not total.left:
        refused = counted(status.refused, "episode")
        say(f"{refused} refused, which another run would not change. Fix the catalog.", True)
        return 2
    left = f"{total.left:,} left and {counted(total.errors, 'error')}"
    say(f"Incomplete: {left}. Run the same command again to resume.", stderr=True)
    return 3
