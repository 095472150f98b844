"""The inside of a child process. It stops when its standard input closes, so it never outlives a
parent that was killed."""

import gc
import importlib
import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from refractal import formats
from refractal.errors import Halted, RefractalError, StorageError, refusing_faults
from refractal.plan.planfile import load_plan, refuse_changed_files
from refractal.plugins import Plugins
from refractal.worker.process import Host, choose_workers
from refractal.worker.settings import GRACE_SEC, Link, Settings


def main(line: int) -> None:
    pipe = os.fdopen(line, "wb")

    def tell(kind: str, text: str) -> None:
        with suppress(BrokenPipeError):
            pipe.write(json.dumps([kind, text]).encode() + b"\n")
            pipe.flush()

    orders = json.loads(sys.stdin.buffer.readline())
    link = Link(tell=tell, turns=threading.Semaphore(0) if orders.pop("turns", False) else None)
    # A policy that prompts must meet the end of its input, and not wait on the parent's pipe.
    parent = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    threading.Thread(target=_stop_with_parent, args=(parent, link), daemon=True).start()
    threading.Thread(target=_beat, args=(link,), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: link.stop.set())
    logging.getLogger("refractal").addHandler(_ToParent(link))
    try:
        plan = load_plan(orders.pop("plan"))
        refuse_changed_files(plan)
        settings = formats.from_data(orders.pop("settings"), Settings)
        if sys.argv[1] == "work":
            importlib.import_module("refractal.worker.worker")
        gc.freeze()
        gc.enable()
        with (host := Host(plan, Plugins(), settings, link)).hosting(), refusing_faults():
            _ROLES[sys.argv[1]](host, **orders)
        tell("halted" if link.stop.is_set() else "done", "")
    except Halted as halt:
        tell("halted", str(halt))
    except RefractalError as error:
        tell("storage" if isinstance(error, StorageError) else "refusal", str(error))


class _ToParent(logging.Handler):
    """The parent shows a warning once, however many workers meet its cause."""

    def __init__(self, link: Link) -> None:
        super().__init__(logging.WARNING)
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        self._link.tell("warning", record.getMessage())


def _stop_with_parent(parent: int, link: Link) -> None:
    while os.read(parent, 1) and link.turns:
        link.turns.release()
    link.stop.set()
    time.sleep(GRACE_SEC)
    os._exit(3)


def _beat(link: Link) -> None:
    while True:
        before = link.beats
        time.sleep(0.2)
        if link.beats != before:
            link.tell("alive", "")


# Each role imports its own modules, so that only workers wait for polars.


def _work(host: Host, worker: str, location: str) -> None:
    from refractal.results.bucket import expect_outages
    from refractal.results.folder import open_store
    from refractal.worker.worker import run_worker

    expect_outages()
    run_worker(host, choose_workers(host.plan, [worker])[0], open_store(location))


def _preflight(host: Host, workers: list[str]) -> None:
    from refractal.worker.preflight import preflight

    found = preflight(host, choose_workers(host.plan, workers))
    host.link.tell("found", json.dumps(formats.to_data(found)))


def _serve(host: Host, checkpoint: str, **listening: Any) -> None:
    from refractal.worker.serve import serve_hosted

    serve_hosted(host, checkpoint, lambda url: host.link.tell("ready", url), **listening)


_ROLES: dict[str, Callable[..., None]] = {"work": _work, "preflight": _preflight, "serve": _serve}
