"""A policy's first answers in a process where nothing has run before."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from refractal.errors import RefractalError


def environment(search_path: list[str]) -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folder or "." for folder in search_path)}


def in_new_process(search_path: list[str], function: Callable[..., Any], *arguments: Any) -> Any:
    """multiprocessing would run the user's own script again, as `__main__`."""
    with tempfile.TemporaryDirectory() as scratch:
        letter = Path(scratch, "call")
        letter.write_bytes(pickle.dumps((function, arguments)))
        ended = subprocess.run(
            [sys.executable, "-P", "-m", __name__, letter],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment(search_path),
            check=False,
        )
        if ended.returncode:
            cause = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RefractalError(
                "its answers to one observation vary, and a new process, which would tell noise"
                f" from a leak, failed ({cause}); draw its randomness from episode.rng"
            )
        return pickle.loads(letter.read_bytes())


if __name__ == "__main__":
    _letter = Path(sys.argv[1])
    _function, _arguments = pickle.loads(_letter.read_bytes())
    _letter.write_bytes(pickle.dumps(_function(*_arguments)))
