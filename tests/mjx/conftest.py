import os

import jax  # without MJX these tests fail; they are never skipped
import pytest

os.environ.setdefault("MUJOCO_GL", "osmesa")


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """Compile afresh, and leave the user's cache alone."""
    base = tmp_path_factory.getbasetemp()
    # With xdist, the folder above a worker's is this run's, so they share what they compile.
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(base / "cache"))
        patch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
        yield


@pytest.fixture
def compilations():
    """The name of each function that XLA compiles or loads in this process."""
    names = []

    def listen(event, duration, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
