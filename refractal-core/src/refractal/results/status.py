"""What a run has done, what is left, and what errored."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
import polars as pl

from refractal.errors import RefractalError
from refractal.results.folder import Results, WritableResults, open_results
from refractal.results.rows import counted

STATUS_COLUMNS = ("checkpoint_id", "success", "error", "error_kind")
_ERRORS_SHOWN = 5


@attrs.frozen(kw_only=True)
class Tally:
    """`done` episodes have a verdict, and those that are `left` have not been tried."""

    planned: int
    done: int
    successes: int
    errors: int

    @property
    def left(self) -> int:
        return self.planned - self.done - self.errors

    @property
    def rate(self) -> float | None:
        return self.successes / self.done if self.done else None

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self) | {"left": self.left, "rate": self.rate}


@attrs.frozen(kw_only=True)
class Status:
    """`errors` has the commonest messages with their counts. `refused` errors are never retried."""

    plan_id: str
    location: str
    checkpoints: dict[str, Tally]
    errors: dict[str, int]
    refused: int
    # The stopping rule's sentence, once it has ended the run.
    decided: str | None = None

    @property
    def total(self) -> Tally:
        names = attrs.fields_dict(Tally)
        return Tally(**{n: sum(getattr(t, n) for t in self.checkpoints.values()) for n in names})

    @property
    def complete(self) -> bool:
        """Whether every planned episode has a verdict, or a stopping rule has seen enough."""
        return self.decided is not None or self.total.done == self.total.planned

    def to_json(self) -> dict[str, Any]:
        total = self.total.to_json()
        return {
            "plan_id": self.plan_id,
            "location": self.location,
            "complete": self.complete,
            **{key: total[key] for key in ("planned", "done", "errors", "left")},
            "refused": self.refused,
            "decided": self.decided,
            "checkpoints": [{"id": name, **t.to_json()} for name, t in self.checkpoints.items()],
            "error_messages": [{"error": text, "episodes": n} for text, n in self.errors.items()],
        }


def summarise(results: Results, batches: Iterable[pl.DataFrame]) -> Status:
    """`batches` have one row for each episode, with `STATUS_COLUMNS`."""
    manifest, stopping = results.manifest, results.stopping
    alike = pl.concat(batch.group_by(STATUS_COLUMNS).len("count") for batch in batches)
    success, count = pl.col("success"), pl.col("count")
    counts = alike.group_by("checkpoint_id").agg(
        done=count.filter(success.is_not_null()).sum(),
        successes=count.filter(success).sum(),
        errors=count.filter(success.is_null()).sum(),
    )
    by_id = counts.rows_by_key("checkpoint_id", named=True, unique=True)
    planned, nothing = sum(manifest.tasks.values()), {"done": 0, "successes": 0, "errors": 0}
    messages = alike.drop_nulls("error").group_by(pl.col("error").cast(pl.String)).agg(count.sum())
    return Status(
        plan_id=manifest.plan_id,
        location=results.location,
        checkpoints={
            c: Tally(planned=planned, **by_id.get(c, nothing)) for c in manifest.checkpoints
        },
        errors=dict(
            messages.sort("count", "error", descending=[True, False]).head(_ERRORS_SHOWN).rows()
        ),
        refused=int(alike.filter(pl.col("error_kind") == "refused")["count"].sum()),
        decided=stopping.decision["summary"] if stopping and stopping.decision else None,
    )


def status_of(results: Results) -> Status:
    return summarise(results, results.batches(STATUS_COLUMNS))


def read_status(location: str | Path, plan_id: str | None = None) -> Status:
    """The status of the results that `open_results` would open."""
    return status_of(open_results(location, plan_id))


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
