"""Servers and workers that fail during a run. No fault may change a row."""

import os
import random
import sys
import threading
import types
from collections import Counter

import polars as pl
import pytest
from toy_catalog import cli, read_rows, same_rows
from toy_servers import (
    ForeignSeeker,
    Served,
    calm_speed,
    openpi_server,
    outcomes,
    relay,
    vla_eval_server,
)

import refractal

pytestmark = pytest.mark.slow

ON_THE_WIRE = ("stall", "late", "twice", "garbage", "torn", "text", "cut")
SABOTEUR = """
import os
import resource
import signal
import time
from pathlib import Path

ORDERS = Path(__file__).with_name("orders")


def obey(world):
    '''An extractor that does to its worker what a file says, once.'''
    try:
        order = ORDERS.rename(ORDERS.with_name(str(os.getpid()))).read_text()
    except FileNotFoundError:
        return {"x": 0.0}
    return carry_out(order)


def poison(world, order):
    return carry_out(order) if world.params.get("note") == "poison" else {"x": 0.0}


def carry_out(order):
    if order == "hang":
        time.sleep(600)
    if order == "fill the disk":
        time.sleep(1)  # long enough for a part to be published
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        return {"x": 0.0}
    os.kill(os.getpid(), signal.SIGKILL)
"""
FUNCTION_BACKENDS = """
from concurrent.futures import ThreadPoolExecutor

from refractal import Declaration, hookimpl


def in_turn(job):
    for worker in job.workers:
        job.run_here(worker)


def threads(job):
    with ThreadPoolExecutor() as pool:
        for worker in job.workers:
            pool.submit(job.run_here, worker)  # and never asks what it raised


@hookimpl
def refractal_backends():
    return [
        Declaration("in-turn", "toy_backends:in_turn", "One worker after another."),
        Declaration("threads", "toy_backends:threads", "All workers at once."),
    ]
"""


def sabotage(toy, extractor="obey", **args):
    toy.file("saboteur.py", SABOTEUR)
    toy.scene["metrics"] = [{"extractor": f"saboteur:{extractor}", "produces": ["x"], "args": args}]


def order(toy, text):
    toy.file("draft", text).rename(toy.root / "orders")


def poisoned(toy, order):
    sabotage(toy, "poison", order=order)
    toy.tasks.pop()
    toy.run["seeds"] = 1
    params = {"puck.x": {"value": -0.5}, "note": {"value": "poison"}}
    toy.sets.append(toy.sets[0] | {"id": "trap", "params": params})


class Chaos:
    """The faults in a seeded order, each after a seeded number of sound replies."""

    def __init__(self, faults, gaps, actions=()):
        self._random, self._gaps, self._actions = random.Random(7), gaps, dict(actions)
        self.left = self._random.sample(faults, len(faults))
        self.done = Counter()
        self._lock, self._wait = threading.Lock(), 10  # past the check before the run

    def __call__(self, frame):
        with self._lock:
            self._wait -= 1
            if self._wait > 0 or not self.left:
                return None
            self._wait, fault = self._random.randint(*self._gaps), self.left.pop()
            self.done[fault] += 1
        return self._actions[fault]() if fault in self._actions else fault


def test_a_run_through_sixty_faults_has_the_rows_of_a_calm_one(toy, tmp_path, caplog):
    sabotage(toy)
    toy.run["seeds"], toy.shape["envs_per_process"] = 60, 3
    calm = toy.rows(tmp_path / "calm")
    with Served(toy, "old") as server:
        restarting = threading.Lock()

        def kill_server():
            with restarting:
                server.kill()
                server.start(server.port)

        actions = {"server killed": kill_server, "worker killed": lambda: order(toy, "die")}
        chaos = Chaos([*ON_THE_WIRE * 8, *actions, *actions], (15, 30), actions)
        with relay(server.url, chaos, late_sec=0.5) as url:
            rows = toy.rows(jobs=2, servers={"old": url}, request_timeout=0.4)
    assert chaos.done.total() == 60
    assert caplog.text.count("was killed by signal 9; replacing it") >= 1
    assert rows["attempt"].max() > 1
    assert same_rows(rows, calm, ignoring=["attempt"])


@pytest.mark.parametrize("protocol", ["vla-eval", "openpi"])
def test_a_foreign_servers_faults_change_no_row(toy, tmp_path, protocol):
    def infer(observation):
        return {"actions": [calm_speed(observation["observation/state"]) / 3, 0.0]}

    toy.run["seeds"], toy.shape["envs_per_process"] = 8, 2
    chaos = Chaos([*ON_THE_WIRE, "twice", "twice"], (20, 40))
    server = openpi_server(infer) if protocol == "openpi" else vla_eval_server(ForeignSeeker())
    with server as direct, relay(direct, chaos, late_sec=0.5) as url:
        calm = toy.rows(tmp_path / "calm", servers={"new": direct})
        rows = toy.rows(servers={"new": url}, request_timeout=0.4)
    assert not chaos.left
    assert outcomes(rows) == outcomes(calm)


def test_a_server_that_stays_down_ends_the_run_and_another_run_finishes_it(toy, tmp_path):
    with Served(toy, "new") as server:
        chaos = Chaos(["down"], (1, 1), {"down": server.kill})
        with relay(server.url, chaos, late_sec=0) as url:
            options = ("--server", f"new={url}", "--server-patience", 0.5)
            result = cli("eval", toy.write(), *options)
            assert result.exit_code == 3
            assert "has given no answer" in result.stderr
            assert "same command again" in result.stderr
            assert 0 < refractal.read_status(toy.results).total.done < 40
            server.start(server.port)
            assert cli("eval", toy.write(), "-j", 1, "--margin", 0.9, *options).exit_code == 0
    assert same_rows(read_rows(toy.results), toy.rows(tmp_path / "calm"), ignoring=["attempt"])


def test_a_server_that_comes_back_with_other_weights_is_not_used(toy):
    with Served(toy, "new") as server, Served(toy, "old") as other:

        def swap():
            server.kill()
            other.kill()
            other.start(server.port)

        with relay(server.url, Chaos(["swap"], (1, 1), {"swap": swap}), late_sec=0) as url:
            result = cli("eval", toy.write(), "-j", 1, "--server", f"new={url}")
    assert result.exit_code == 3
    assert "serves another checkpoint: old" in result.stderr


def test_an_episode_that_always_kills_its_worker_is_an_error_and_harms_no_other(toy):
    poisoned(toy, "die")
    toy.shape["envs_per_process"] = 6
    result = cli("eval", toy.write())
    assert result.exit_code == 3
    rows = read_rows(toy.results)
    errors = rows.filter(pl.col("success").is_null())
    assert len(rows) == 12
    assert errors.select("scenario_set", "error_kind").rows() == [("trap", "crash")] * 2
    assert "killed by signal 9" in errors["error"][0]


@pytest.fixture
def function_backends(install_plugin):
    install_plugin("toy_backends", FUNCTION_BACKENDS)


@pytest.mark.parametrize("backend", ["in-turn", "threads"])
def test_a_function_backends_run_finishes_when_an_episode_kills_its_process(
    toy, tmp_path, caplog, function_backends, backend
):
    sabotage(toy)
    calm = toy.rows(tmp_path / "calm")

    def die_once_running(status):
        if not list(toy.root.glob("[0-9]*")):
            order(toy, "die")

    rows = toy.rows(jobs=None, backend=backend, on_progress=die_once_running)
    assert "was killed by signal 9; replacing it" in caplog.text
    assert same_rows(rows, calm)


def test_a_failure_in_a_backends_thread_reaches_the_user(toy, function_backends):
    poisoned(toy, "fill the disk")
    toy.profiles[0]["max_workers"] = 1
    result = cli("eval", toy.write(), "--backend", "threads")
    assert (result.exit_code, "cannot be written" in result.stderr) == (3, True)


def test_threads_take_turns_in_the_commands_own_process(toy, tmp_path, function_backends):
    toy.file("meter.py", "import os\n\n\ndef pid(world):\n    return {'x': os.getpid()}\n")
    toy.scene["metrics"] = [{"extractor": "meter:pid", "produces": ["x"]}]
    rows = toy.rows(backend="threads", jobs=1)
    assert {each["x"] for each in rows["metrics"]} == {os.getpid()}
    assert same_rows(rows, toy.rows(tmp_path / "local"))


@pytest.mark.parametrize("backend", ["local", "in-turn"])
def test_a_worker_that_hangs_is_replaced(toy, tmp_path, caplog, function_backends, backend):
    sabotage(toy)
    calm = toy.rows(tmp_path / "calm")

    def hang_once_running(status):
        if not list(toy.root.glob("[0-9]*")):
            order(toy, "hang")

    rows = toy.rows(jobs=2, backend=backend, hang_timeout=2, on_progress=hang_once_running)
    assert "made no progress for 2 s" in caplog.text
    assert same_rows(rows, calm)


def test_a_full_disk_stops_the_run_and_loses_no_published_row(toy, tmp_path):
    poisoned(toy, "fill the disk")
    toy.profiles[0]["max_workers"] = 1
    result = cli("eval", toy.write())
    assert "cannot be written" in result.stderr
    assert result.exit_code == 3
    published = read_rows(toy.results)
    assert 0 < len(published) < 12
    toy.file("saboteur.py", SABOTEUR.replace("resource.setrlimit", "print"))
    rows = toy.rows(allow_changes=True)
    assert len(rows) == 12
    assert rows.filter(pl.col("episode_id").is_in(published["episode_id"].implode())).equals(
        published
    )


@pytest.mark.parametrize("backend", ["in-turn", "threads"])
def test_a_function_backend_and_an_observer_need_no_installing_with_one_job(
    toy, tmp_path, monkeypatch, backend
):
    module, seen = types.ModuleType("toy_backends"), []
    exec(FUNCTION_BACKENDS, vars(module))
    monkeypatch.setitem(sys.modules, "toy_backends", module)

    @refractal.hookimpl
    def refractal_episodes_finished(episodes):
        seen.extend(episodes["episode_id"])

    module.refractal_episodes_finished = refractal_episodes_finished
    rows = toy.rows(backend=backend, jobs=1, plugins=refractal.Plugins(notebook=module))
    assert same_rows(rows, toy.rows(tmp_path / "local"))
    assert sorted(seen) == sorted(rows["episode_id"])
