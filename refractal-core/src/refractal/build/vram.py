"""How much of a GPU this process holds, as NVIDIA's driver reports it, whatever the engine."""

import os
import subprocess
from collections.abc import Iterable

from refractal.catalog.schema import Device


class Gauge:
    def __init__(self, device: str, selector: str, idle_mb: int) -> None:
        self.device, self._selector, self._idle_mb = device, selector, idle_mb

    def read_mb(self) -> int:
        for process, used in _ask(self._selector, "--query-compute-apps=pid,used_memory"):
            if process == os.getpid():
                return used
        # A container's process ids are not the driver's.
        return max((_used_mb(self._selector) or 0) - self._idle_mb, 0)


def find_gauge(devices: Iterable[Device]) -> Gauge | None:
    """For the first of these that this machine has."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    for device in devices:
        kind, _, number = device.id.partition(":")
        if kind != "cuda" or not number.isdecimal():
            continue
        selector = number if visible is None else "".join(visible.split(",")[int(number) :][:1])
        if selector and (idle := _used_mb(selector)) is not None:
            return Gauge(device.id, selector, idle)
    return None


def _used_mb(selector: str) -> int | None:
    return next((row[0] for row in _ask(selector, "--query-gpu=memory.used")), None)


def _ask(selector: str, query: str) -> list[list[int]]:
    command = ["nvidia-smi", f"--id={selector}", query, "--format=csv,noheader,nounits"]
    try:
        text = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=60
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = ([cell.strip() for cell in line.split(",")] for line in text.splitlines())
    return [[int(cell) for cell in row] for row in rows if all(map(str.isdecimal, row))]
