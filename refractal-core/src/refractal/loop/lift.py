"""Adapters that are written for one episode, as a batch."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refractal.api.observation import ARRAYS, Floats, Indices, Interface, Mask, Observation
from refractal.api.provider import ProvidedTask
from refractal.api.simulator import Adapter, BatchAdapter, BatchReport, Start
from refractal.errors import FAULTS, refusing_faults
from refractal.loop.lanes import Lanes


def stack(observations: Sequence[Any], as_array: bool = False) -> Any:
    """Observations as one, with a leading batch axis. A benchmark's own lists stay lists."""
    first = observations[0]
    if isinstance(first, dict):
        return {
            k: stack([each[k] for each in observations], as_array or k in ARRAYS) for k in first
        }
    is_listed = isinstance(first, str) or (isinstance(first, list | None) and not as_array)
    return list(observations) if is_listed else np.array(observations)


def unstack(batch: Any, row: int) -> Any:
    if isinstance(batch, dict):
        return {key: unstack(value, row) for key, value in batch.items()}
    return batch[row]


def take(batch: Any, rows: Indices) -> Any:
    """A copy of some rows of a batch."""
    if isinstance(batch, dict):
        return {key: take(value, rows) for key, value in batch.items()}
    return [batch[row] for row in rows] if isinstance(batch, list) else np.asarray(batch)[rows]


class Lifted(BatchAdapter):
    """One adapter for each lane. An exception in one of them ends only that lane's episode."""

    lanes: Lanes

    def __init__(self, adapters: Sequence[Adapter]) -> None:
        self._adapters = adapters
        self.width = len(adapters)
        self.action_spec = adapters[0].action_spec
        self.tolerance = adapters[0].tolerance
        self.engine_version = adapters[0].engine_version
        self.starts_belong_to_task = adapters[0].starts_belong_to_task
        self.gives_instruction = adapters[0].gives_instruction
        self.conventions = adapters[0].conventions
        self.own_max_steps = adapters[0].own_max_steps

    @property
    def drawn_by(self) -> str | None:
        with refusing_faults():
            return next(filter(None, (adapter.drawn_by for adapter in self._adapters)), None)

    def provided_tasks(self, ref: Mapping[str, Any]) -> Sequence[ProvidedTask] | None:
        return self._adapters[0].provided_tasks(ref)

    def meet_requests(
        self, requests: Mapping[str, Any], interface: Interface
    ) -> tuple[Interface, Mapping[str, Any]]:
        return self._adapters[0].meet_requests(requests, interface)

    def reset_batch(self, lanes: Indices, starts: Sequence[Start]) -> None:
        for lane, start in zip(lanes.tolist(), starts, strict=True):
            try:
                self._adapters[lane].reset(start)
            except FAULTS as error:
                self.lanes.fail(lane, "reset", error)

    def observe_batch(self, lanes: Indices) -> Observation:
        return dict(stack([self._adapters[lane].observe() for lane in lanes.tolist()]))

    def step_batch(self, actions: Floats, live: Mask, observe: Mask) -> BatchReport | None:
        flags, judged, silent = None, False, False
        for lane in self.lanes.active:
            try:
                if report := self._adapters[lane].step(actions[lane], observe.item(lane)):
                    flags = np.zeros((4, self.width), bool) if flags is None else flags
                    flags[:, lane] = (
                        report.success,
                        report.terminated,
                        report.truncated,
                        report.diverged,
                    )
                    judged = judged or report.success is not None
                    # Beside another lane's verdict, no verdict would read as a failure.
                    silent = silent or (report.success is None and not report.diverged)
            except FAULTS as error:
                self.lanes.fail(lane, "step", error)
        if flags is None:
            return None
        success = flags[0] if judged and not silent else None
        return BatchReport(
            success=success, terminated=flags[1], truncated=flags[2], diverged=flags[3]
        )

    def state_batch(self, lanes: Indices) -> Floats:
        return np.array([self._adapters[lane].state() for lane in lanes.tolist()], np.float64)

    def lane(self, index: int) -> Any:
        return self._adapters[index]

    def get_body_pose_batch(self, name: str) -> Floats:
        poses = np.array([self.lane(lane).get_body_pose(name) for lane in self.lanes.active])
        full = np.full((self.width, poses.shape[-1]), np.nan)
        full[self.lanes.indices] = poses
        return full

    def referenced_files(self) -> Iterable[Path]:
        return self._adapters[0].referenced_files()

    def close(self) -> None:
        with refusing_faults():
            for adapter in self._adapters:
                adapter.close()


def reset_first_lane(worlds: BatchAdapter, start: Start) -> None:
    """A reset outside the loop, where an exception is the caller's."""
    if isinstance(worlds, Lifted):
        worlds.lane(0).reset(start)
    else:
        worlds.reset_batch(np.zeros(1, np.intp), [start])
