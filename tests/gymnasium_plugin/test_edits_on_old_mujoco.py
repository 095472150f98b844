"""Meta-World pins the oldest MuJoCo that is supported, whose `mj_setConst` derives least."""

import runpy
from pathlib import Path

_TESTS = runpy.run_path(str(Path(__file__).parents[1] / "mujoco_plugin" / "test_mujoco_edits.py"))
globals().update({name: test for name, test in _TESTS.items() if name.startswith("test_")})
