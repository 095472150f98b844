import shutil
import socket
from pathlib import Path

import isaaclab  # noqa: F401  (without Isaac Lab these tests fail; they are never skipped)
import pytest

import refractal


@pytest.fixture(scope="session", autouse=True)
def no_network():
    """Isaac Lab fetches whatever asset a config names by URL."""
    others = [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]
    assert others == [], "run these tests with `nox -s isaac`, which cuts them off the network"


@pytest.fixture(scope="session")
def starter(tmp_path_factory):
    """A function that writes the starter, with this folder's configs and models beside it."""

    def write():
        refractal.init_catalog(folder := tmp_path_factory.mktemp("catalog"), "isaac")
        shutil.copytree(Path(__file__).with_name("lab"), folder, dirs_exist_ok=True)
        return folder

    return write
