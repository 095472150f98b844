"""Following a run through its published parts, which works wherever the workers are."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import polars as pl

from refractal.errors import RefractalError
from refractal.results.folder import WritableResults
from refractal.results.rows import counted
from refractal.results.status import Status, summarise

# What `counted` and `summarise` need, in a quarter of the memory.
_COMPACT = (
    pl.col("episode_id").hash(),
    pl.col("checkpoint_id", "error", "error_kind").cast(pl.Categorical),
    pl.col("attempt").cast(pl.Int32),
    pl.col("success", "started_at"),
)


@contextmanager
def reporting(results: WritableResults, report: Callable[[Status], None]) -> Iterator[None]:
    """Call `report` from another thread whenever there is news."""
    finished = threading.Event()

    def follow() -> None:
        known = None
        for news in results.follow(_COMPACT):
            if known is None or len(news):
                known = counted(
                    pl.concat([news] if known is None else [known, news]).lazy()
                ).collect(engine="streaming")
                report(summarise(results, known.iter_slices(100_000) if len(known) else [known]))
            # However large the run grows, watching it takes a small share of one core.
            if finished.wait(max(0.25, len(known) / 100_000)):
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
