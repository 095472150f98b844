"""Real cluster components on loopback. `nox -s cluster` installs them, and makes the namespaces."""

import os
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from cluster_catalog import Starter
from cluster_services import ObjectStore

import refractal


@pytest.fixture(scope="session", autouse=True)
def hosts(tmp_path_factory):
    """A private /etc/hosts, which stands in for a cluster's DNS."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert (routes, os.getpid()) == ([], 1), "these tests need namespaces; use `nox -s cluster`"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    path = tmp_path_factory.mktemp("etc") / "hosts"
    path.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    subprocess.run(["mount", "--bind", path, "/etc/hosts"], check=True)
    return path


@pytest.fixture(scope="session")
def s3(hosts, tmp_path_factory):
    store = ObjectStore(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in store.env.items():
            patch.setenv(name, value)
        yield store
    store.stop()


@pytest.fixture
def bucket(s3):
    return f"s3://{s3.bucket}/{uuid.uuid4().hex[:8]}"


@pytest.fixture
def starter(tmp_path):
    return Starter(tmp_path / "catalog")


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """The starter's results from the local backend."""
    plan = Starter(tmp_path_factory.mktemp("local") / "catalog").plan()
    return refractal.open_results(refractal.run_plan(plan).location)
