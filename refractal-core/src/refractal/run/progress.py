"""Following a run through its published parts, which works wherever the workers are."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import polars as pl

from refractal.errors import RefractalError
from refractal.results.folder import WritableResults
from refractal.results.rows import DECIDING_COLUMNS, counted
from refractal.results.status import STATUS_COLUMNS, Status, summarise


@contextmanager
def reporting(results: WritableResults, report: Callable[[Status], None]) -> Iterator[None]:
    """Call `report` from another thread whenever there is news."""
    finished = threading.Event()

    def follow() -> None:
        known = None
        for news in results.follow(list({*STATUS_COLUMNS, *DECIDING_COLUMNS})):
            began = time.monotonic()
            if known is None or len(news):
                known = counted(
                    pl.concat([news] if known is None else [known, news]).lazy()
                ).collect()
                report(summarise(results, known))
            # However large the run grows, watching it takes a small share of one core.
            if finished.wait(max(0.25, 50 * (time.monotonic() - began))):
                return

    def follow_while_readable() -> None:
        with suppress(RefractalError):  # the run itself reports that, when it reads at its end
            follow()

    thread = threading.Thread(target=follow_while_readable, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join(5)  # it may be waiting for a store that is down
