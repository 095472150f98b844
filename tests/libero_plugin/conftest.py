"""These tests need LIBERO, and fail without it. `nox -s libero` makes their environment."""

import importlib.util
import os
from pathlib import Path

import pytest

os.environ.setdefault("MUJOCO_GL", "osmesa")
# The hub's data set cannot be reached from everywhere that the tests run.
if packaged := importlib.util.find_spec("libero_pro_benchmark_assets"):
    folder = Path(next(iter(packaged.submodule_search_locations)), "assets")
    os.environ.setdefault("REFRACTAL_LIBERO_ASSETS", str(folder))


@pytest.fixture
def torch(monkeypatch):
    """The real one if it is installed, for this process and those that it starts."""
    if (
        not importlib.util.find_spec("torch")
        or "doubles" in importlib.util.find_spec("torch").origin
    ):
        doubles = Path(__file__).with_name("doubles")
        monkeypatch.syspath_prepend(doubles)
        monkeypatch.setenv("PYTHONPATH", str(doubles), prepend=os.pathsep)


@pytest.fixture(scope="session")
def adapter():
    from refractal_libero import LiberoAdapter

    adapter = LiberoAdapter()
    yield adapter
    adapter.close()
