"""The observations of several lanes, as one value.

A batched simulator makes a column for each field, and single adapters make a row each. A policy
wants one or the other, so they are converted when it asks, and not at all if both ends agree.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refractal.api.observation import Indices, Mask, Observation, stack, take, unstack


class Rows:
    def __init__(self, lanes: Indices, rows: list[Observation]) -> None:
        self.lanes, self._rows = lanes, rows

    def row(self, index: int) -> Observation:
        return self._rows[index]

    def columns(self) -> Observation:
        return dict(stack(self._rows))

    def edited(self, rows: Mapping[int, Observation], kept: Mask) -> "Rows":
        """With these rows replaced, and then only those that are `kept`."""
        indexes = np.flatnonzero(kept).tolist()
        return Rows(self.lanes[kept], [rows.get(index, self._rows[index]) for index in indexes])


class Columns:
    def __init__(self, lanes: Indices, columns: Observation) -> None:
        self.lanes, self._columns = lanes, columns

    def row(self, index: int) -> Observation:
        return dict(unstack(self._columns, index))

    def columns(self) -> Observation:
        return self._columns

    def edited(self, rows: Mapping[int, Observation], kept: Mask) -> "Columns":
        columns = take(self._columns, np.arange(len(kept)))  # the adapter's are not ours to edit
        for index, row in rows.items():
            _put(columns, index, row)
        left = columns if kept.all() else take(columns, np.flatnonzero(kept))
        return Columns(self.lanes[kept], left)


Frames = Rows | Columns


def _put(columns: dict[str, Any], index: int, row: Observation) -> None:
    for key, value in row.items():
        if isinstance(value, dict):
            _put(columns[key], index, value)
        else:
            columns[key][index] = value
