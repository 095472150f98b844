"""MuJoCo's profiler, which its Python bindings turn on with the first `MjData`.

It reads the clock dozens of times in each physics step, which is a tenth of a small model's step.
"""

import ctypes
from functools import cache

import mujoco


def stop_profiler() -> None:
    """Leave `data.timer` at zero in this process, unless someone has set a clock of their own."""
    if (clock := _clock()).value and mujoco.get_mjcb_time() is None:
        clock.value = None  # `set_mjcb_time(None)` only puts the bindings' clock back


@cache
def _clock() -> ctypes.c_void_p:
    try:
        return ctypes.c_void_p.in_dll(ctypes.CDLL(mujoco._functions.__file__), "mjcb_time")
    except ValueError:  # Windows does not look in the libraries that a library uses
        return ctypes.c_void_p()
