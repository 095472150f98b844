"""A run as real processes: side by side, killed, interrupted, and on a terminal."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import polars as pl
import pytest
from toy_catalog import cli, read_rows, same_rows

import refractal

pytestmark = pytest.mark.slow


@pytest.fixture
def slow(toy, tmp_path):
    """The path of a plan that takes a few seconds."""
    toy.run["seeds"] = 6
    toy.checkpoints[0]["server_args"] = {"pause": 0.006}
    refractal.save_plan(toy.plan(), tmp_path / "plan.json")
    return tmp_path / "plan.json"


@pytest.fixture
def straight(toy, slow, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda seconds: None)
        return toy.rows(tmp_path / "straight")


@contextmanager
def started(*arguments, **streams):
    command = [sys.executable, "-m", "refractal", *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    with subprocess.Popen(command, start_new_session=True, text=True, **streams) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_a_part(toy, process):
    while not list(toy.results.glob("*/parts/*.parquet")):
        assert process.poll() is None
        time.sleep(0.01)


@pytest.mark.parametrize("mode", ["serial", "concurrent"])
def test_two_jobs_give_the_rows_of_one(toy, tmp_path, mode):
    toy.run["execution_mode"], toy.profiles[0]["cpu_cores"] = mode, 4
    rows = toy.rows(jobs=2)
    assert rows["worker_id"].n_unique() == 2
    assert same_rows(rows, toy.rows(tmp_path / "one"))


def test_a_run_killed_outright_resumes_to_the_same_rows(toy, slow, straight):
    with started("run", slow) as process:
        wait_for_a_part(toy, process)
    before = read_rows(toy.results)
    assert 0 < len(before) < len(straight)
    assert cli("run", slow).exit_code == 0
    rows = read_rows(toy.results)
    assert same_rows(rows, straight)
    assert set(before["started_at"]) <= set(rows["started_at"])


def test_workers_end_when_only_their_parent_is_killed(toy, slow, straight):
    with started("run", slow) as process:
        wait_for_a_part(toy, process)
        process.kill()
        process.communicate(timeout=30)  # returns once no worker holds the pipes
    assert len(read_rows(toy.results)) < len(straight)


def test_two_runs_at_once_on_one_folder_corrupt_nothing(toy, slow, straight):
    with started("run", slow) as first, started("run", slow) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    attempts = pl.read_parquet(list(toy.results.glob("*/parts/*.parquet")))
    assert len(attempts) > len(straight)
    assert same_rows(read_rows(toy.results), straight)
    (gathered,) = toy.results.glob("*/episodes.parquet")
    assert sorted(pl.read_parquet(gathered)["episode_id"]) == sorted(straight["episode_id"])


@pytest.mark.parametrize("options", [(), ("--jobs", 1)])
def test_ctrl_c_stops_cleanly_and_says_how_to_go_on(toy, slow, options):
    with started("run", slow, *options) as process:
        wait_for_a_part(toy, process)
        os.killpg(process.pid, signal.SIGINT)
        _, said = process.communicate(timeout=30)
    assert process.returncode == 3
    assert "same command again" in said
    assert "Traceback" not in said
    assert read_rows(toy.results)["error"].is_null().all()


def test_a_terminal_shows_each_checkpoints_running_rate(toy, slow, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    shown = b""
    with started("run", slow, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
        assert process.wait() == 0
    os.close(screen)
    lines = shown.decode().splitlines()
    for name in ("old", "new"):
        assert any(name in line and "% succeeded" in line and "/60" in line for line in lines)


def test_a_second_ctrl_c_kills_a_worker_that_does_not_stop(toy, tmp_path):
    """Left to the first, it would have time to end its step and leave a mark."""
    toy.file(
        "meter.py",
        """
        import os
        import time
        from pathlib import Path


        def stall(world):
            marks = Path(os.environ["MARKS"])
            if marks.is_dir():
                (marks / "began").touch()
                time.sleep(8)
                (marks / "ended").touch()
            return {"x": 0.0}
        """,
    )
    toy.scene["metrics"] = [{"extractor": "meter:stall", "produces": ["x"]}]
    toy.run["seeds"], toy.checkpoints[0]["server_args"] = 20, {"pause": 0.006}
    marks = tmp_path / "marks"
    with started("eval", toy.write(), env=os.environ | {"MARKS": str(marks)}) as process:
        wait_for_a_part(toy, process)
        marks.mkdir()
        while not (marks / "began").exists():
            assert process.poll() is None
            time.sleep(0.01)
        for _ in range(2):
            os.killpg(process.pid, signal.SIGINT)
            time.sleep(0.5)
        _, said = process.communicate(timeout=30)
    assert "Traceback" not in said
    assert not (marks / "ended").exists()
