import os
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from toy_catalog import ToyCatalog

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def install_plugin(tmp_path_factory, monkeypatch):
    """Install a module as a plugin distribution, for this process and those that it starts."""
    site = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    installed = []

    def install(module, source, version="1.0"):
        (site / f"{module}.py").write_text(textwrap.dedent(source))
        info = site / f"{module}-1.0.dist-info"
        info.mkdir(exist_ok=True)
        name = module.replace("_", "-")
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[refractal]\n{module} = {module}\n")
        monkeypatch.syspath_prepend(site)  # clears the import system's caches
        installed.append(module)

    yield install
    for module in installed:
        sys.modules.pop(module, None)


@pytest.fixture
def install_toy_engine(install_plugin):
    source = (Path(__file__).parent / "doubles" / "toy_engine.py").read_text()
    return lambda version="1.0": install_plugin("toy_engine", source, version)


@pytest.fixture
def toy(tmp_path, install_toy_engine):
    install_toy_engine()
    return ToyCatalog(tmp_path / "catalog")
