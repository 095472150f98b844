"""Noticing the files that a policy hands to compiled code, which opens them unseen."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePath
from types import FrameType

from refractal.isolation.files import own_file
from refractal.isolation.listening import here, own_path, telling

_LONGEST_NAME = 1024


@contextmanager
def noticing_names() -> Iterator[None]:
    """Each file whose name the user's code passes to a Python function, or keeps in a variable."""
    listener, began = here.listener, time.time()
    if listener is None or sys.getprofile():  # a profiler is in use
        yield
        return
    names: list[str | PurePath] = []
    is_users = cache(lambda module: bool(own_file(sys.modules.get(module))))

    def notice(frame: FrameType, event: str, _: object) -> None:
        user = frame.f_back if event == "call" else frame if event == "return" else None
        if user and is_users(user.f_globals.get("__name__")) and frame.f_code.co_name != "<module>":
            values = frame.f_locals.values()
            names.extend(each for each in values if issubclass(type(each), str | PurePath))

    here.is_profiled = True
    sys.setprofile(notice)
    try:
        yield
    finally:
        sys.setprofile(None)
        here.is_profiled = False
    with telling(None):
        for name in {str(name) for name in names}:
            for path in own_path(name) if len(name) < _LONGEST_NAME else ():
                with suppress(OSError):
                    if _counts(path, name, began):
                        listener.reads(path)


def _counts(path: Path, name: str, began: float) -> bool:
    if path.exists():  # one that is newer, the code has just written
        return path.is_file() and path.stat().st_mtime < began
    # The code may have asked whether it is there.
    return os.sep in name and bool(path.suffix) and path.parent.is_dir()
