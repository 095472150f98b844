"""What `run`, `eval` and `demo` share: options, the progress bar, Ctrl-C and the way on."""

import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from refractal.cli.output import chatter_to_stderr, json_option
from refractal.cli.views import console, counted, percent, say
from refractal.results.status import Status, Tally

F = TypeVar("F", bound=Callable[..., Any])

_LOG_EVERY_SEC = 30


def run_options(command: F) -> F:
    options = (
        click.option(
            "-o", "--output", metavar="RESULTS", help="Results folder, in place of results_uri."
        ),
        click.option("--backend", default="local", show_default=True, help="Where workers run."),
        click.option(
            "-j",
            "--jobs",
            type=click.IntRange(min=1),
            help="The most workers at once; 1 runs them in turn in this process.",
        ),
        click.option(
            "--allow-changes",
            is_flag=True,
            help="Resume although metrics or package versions differ.",
        ),
        json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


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
    """A progress callback, and an event that Ctrl-C or SIGTERM sets. A second Ctrl-C interrupts."""
    stop, bars = threading.Event(), _Bars()

    def ask_to_stop(number: int, _frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    earlier = {
        number: signal.signal(number, ask_to_stop) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        with chatter_to_stderr():
            try:
                yield bars.update, stop
            finally:
                if bars.progress.live.is_started:
                    bars.progress.stop()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def resume_command(status: Status) -> str:
    return shlex.join(["refractal", "run", f"{status.location}/plan.json", "-o", status.location])


def conclude(status: Status) -> int:
    """Say how to go on from a run that is not complete, and give the exit code for it."""
    total = status.total
    if status.complete:
        return 0
    if status.refused == total.errors and not total.left:
        say(
            f"{counted(status.refused, 'episode')} refused, which another run would not change.",
            True,
        )
        return 2
    say(
        f"Incomplete: {total.left:,} left and {counted(total.errors, 'error')}. To resume, run the"
        f" same command again, or:\n  {resume_command(status)}",
        stderr=True,
    )
    return 3
