"""An episode's actions as bytes. No bit is lost, since a replay must end in the same state."""

import numpy as np

from refractal.episode.adapter import Floats


def pack_actions(actions: Floats) -> bytes:
    """Like bytes side by side: Parquet then stores constants and 32-bit values in little room."""
    return np.ascontiguousarray(actions.T, "<f8").reshape(-1, 1).view(np.uint8).T.tobytes()


def unpack_actions(content: bytes, size: int) -> Floats:
    planes = np.frombuffer(content, np.uint8).reshape(8, len(content) // 8)
    values = np.frombuffer(planes.T.tobytes(), "<f8")
    return values.reshape(size, len(values) // size).T.astype(np.float64)
