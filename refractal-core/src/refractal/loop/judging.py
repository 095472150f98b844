"""Predicates and extractors over lanes, whichever form they were written in."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from refractal.api.observation import Indices
from refractal.api.simulator import BatchAdapter, BatchReport
from refractal.catalog.schema import Metric
from refractal.errors import FAULTS, RefractalError, describe, did_you_mean
from refractal.loop.lanes import Lanes
from refractal.loop.lift import Lifted
from refractal.plugins import import_target


def as_bool(answer: Any) -> bool:
    # None from a forgotten return, or a distance, would otherwise pass for a verdict.
    if not isinstance(answer, bool | np.bool_):
        raise RefractalError(f"returned {answer!r:.60}, not True or False")
    return bool(answer)


class _Watcher:
    """A function, a class made anew for each episode, or one object with the array form."""

    def __init__(
        self,
        label: str,
        target: str,
        arguments: Mapping[str, Any],
        methods: tuple[str, str],
        worlds: BatchAdapter,
        lanes: Lanes,
    ) -> None:
        self._label, self._worlds, self._lanes = f"{label} {target}", worlds, lanes
        self._thing, self._arguments = import_target(target), arguments
        self._is_class = isinstance(self._thing, type)
        self._calls: list[Callable[[], Any] | None] = [None] * lanes.width
        self._batch: Any = None
        single, batched = (any(m in vars(c) for c in self._classes()) for m in methods)
        # Over lifted adapters the array form would only add work, unless it is all there is.
        if batched and not (single and isinstance(worlds, Lifted)):
            try:
                self._batch = self._thing(**arguments)
            except FAULTS as error:
                raise RefractalError(f"{self._label}: {describe(error)}") from error

    def _classes(self) -> tuple[type, ...]:
        return self._thing.__mro__ if self._is_class else ()

    def begin(self, lanes: Indices) -> None:
        if self._batch is None:
            for lane in lanes.tolist():
                try:
                    self._begin_one(lane, self._worlds.lane(lane))
                except FAULTS as error:
                    self._lanes.fail(lane, self._label, error)
        elif hasattr(self._batch, "reset_batch"):
            try:
                self._batch.reset_batch(self._worlds, lanes)
            except FAULTS as error:
                self._lanes.fail_all(self._label, error, lanes)

    def _begin_one(self, lane: int, world: Any) -> None:
        raise NotImplementedError


class Goal(_Watcher):
    """A predicate. `reached` says for each lane whether it has held in this episode."""

    def __init__(
        self,
        label: str,
        target: str,
        arguments: Mapping[str, Any],
        worlds: BatchAdapter,
        lanes: Lanes,
    ) -> None:
        super().__init__(label, target, arguments, ("__call__", "holds_batch"), worlds, lanes)
        self.reached = np.zeros(lanes.width, bool)

    def begin(self, lanes: Indices) -> None:
        self.reached[lanes] = False
        super().begin(lanes)

    def _begin_one(self, lane: int, world: Any) -> None:
        if self._is_class:
            self._calls[lane] = partial(self._thing(**self._arguments).__call__, world)
        else:
            self._calls[lane] = partial(self._thing, world, **self._arguments)

    def update(self, report: BatchReport | None) -> list[int]:
        """The lanes in which it holds for the first time."""
        if self._batch is not None:
            return self._update_together(report) if self._lanes.active else []
        reached = []
        for lane in self._lanes.active:
            try:
                if (
                    (call := self._calls[lane])
                    and (holds := call()) is not False
                    and as_bool(holds)
                ):
                    self._calls[lane], self.reached[lane] = None, True
                    reached.append(lane)
            except FAULTS as error:
                self._lanes.fail(lane, self._label, error)
        return reached

    def _update_together(self, report: BatchReport | None) -> list[int]:
        try:
            holds = np.asarray(self._batch.holds_batch(self._worlds, report))
            if holds.dtype != bool or holds.shape != self.reached.shape:
                raise RefractalError(f"returned {holds.dtype} {holds.shape}, not one bool a lane")
        except FAULTS as error:
            self._lanes.fail_all(self._label, error)
            return []
        reached = np.flatnonzero(holds & self._lanes.live & ~self.reached)
        self.reached[reached] = True
        return list(reached.tolist())


class Meter(_Watcher):
    """An extractor."""

    def __init__(self, metric: Metric, worlds: BatchAdapter, lanes: Lanes) -> None:
        methods = ("result", "result_batch")
        super().__init__("extractor", metric.extractor, metric.args, methods, worlds, lanes)
        self._produces = metric.produces
        self._results: list[Any] = [None] * lanes.width
        self.follows_steps = hasattr(self._thing, "update_batch" if self._batch else "update")

    def _begin_one(self, lane: int, world: Any) -> None:
        if self._is_class:
            extractor = self._thing(**self._arguments)
            self._calls[lane] = partial(extractor.update, world) if self.follows_steps else None
            self._results[lane] = partial(extractor.result, world)
        else:
            self._results[lane] = partial(self._thing, world, **self._arguments)

    def update(self) -> None:
        if self._batch is not None:
            try:
                if self._lanes.active:
                    self._batch.update_batch(self._worlds)
            except FAULTS as error:
                self._lanes.fail_all(self._label, error)
            return
        for lane in self._lanes.active:
            try:
                if call := self._calls[lane]:
                    call()
            except FAULTS as error:
                self._lanes.fail(lane, self._label, error)

    def results(self, lanes: Indices) -> list[dict[str, float] | str]:
        """For each of these ended lanes, its metrics or what went wrong."""
        if self._batch is None:
            return [self._checked(self._results[lane]) for lane in lanes.tolist()]
        try:
            columns = self._batch.result_batch(self._worlds, lanes)
            rows = [
                {name: column[row] for name, column in columns.items()} for row in range(len(lanes))
            ]
        except FAULTS as error:
            return [f"{self._label}: {describe(error)}"] * len(lanes)
        return [self._checked(row.copy) for row in rows]

    def _checked(self, result: Callable[[], Any]) -> dict[str, float] | str:
        try:
            metrics = result()
            if not isinstance(metrics, Mapping):
                raise RefractalError(f"returned {metrics!r:.60}, not a dict of names and numbers")
            for name, value in metrics.items():
                if name not in self._produces:
                    hint = did_you_mean(str(name), self._produces)
                    raise RefractalError(f"returned {name}, which is not in its `produces`{hint}")
                if not isinstance(value, Real | np.bool_):
                    raise RefractalError(f"returned {value!r:.60} for {name}, not a number")
            return {name: float(value) for name, value in metrics.items()}
        except FAULTS as error:
            return f"{self._label}: {describe(error)}"
