"""These tests need Gymnasium and Meta-World, and fail without them: `nox -s gymnasium`."""

import os

os.environ.setdefault("MUJOCO_GL", "osmesa")
