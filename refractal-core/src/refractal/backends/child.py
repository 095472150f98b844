"""A worker process of the `local` backend. It stops when its standard input closes, so it never
outlives a parent that was killed."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path

from refractal.catalog.modules import importing_from
from refractal.errors import RefractalError
from refractal.plan.planfile import load_plan
from refractal.plugins import Plugins
from refractal.results.folder import WritableResults
from refractal.results.store import Store
from refractal.run.archive import manifest_of
from refractal.run.hosting import Host, refuse_changed_files
from refractal.run.runner import choose_workers
from refractal.run.worker import run_worker


def main() -> None:
    plan_path, worker_id, location, versions = sys.argv[1:]
    stop = threading.Event()

    def stop_with_parent() -> None:
        os.read(0, 1)
        stop.set()

    threading.Thread(target=stop_with_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    logging.basicConfig(format=f"warning: {worker_id}: %(message)s")
    try:
        plan = load_plan(plan_path)
        refuse_changed_files(plan)
        results = WritableResults(Store(Path(location)), manifest_of(plan))
        (worker,) = choose_workers(plan, [worker_id])
        with importing_from(plan.root):
            run_worker(Host(plan, Plugins()), worker, results, versions, stop)
    except RefractalError as error:
        print(f"error: {worker_id}: {error}", file=sys.stderr)
        sys.exit(2)
