"""Each checkpoint's code is its own, whatever another's is called."""

import itertools
import os
import sys

import pytest

import refractal

pytestmark = pytest.mark.slow

OWN_FOLDER = """
import os, sys

class P:
    def __init__(self, path):
        self.path = path
        {enter}
        {load}

    def act(self, observation, episode):
        {act}
        with open(self.path + ".pids", "a") as pids:
            print(os.getpid(), file=pids)
        return [gain * (1 - observation["states"][0]), 0]
"""
AT_ONCE = {"load": "import model; self.gain = model.GAIN", "act": "gain = self.gain"}
HABITS = {
    "insert": AT_ONCE | {"enter": "sys.path.insert(0, path)"},
    "append": AT_ONCE | {"enter": "sys.path.append(path)"},
    "insert and remove": AT_ONCE
    | {"enter": "sys.path.insert(0, path); import model; sys.path.pop(0)"},
    "import late": {
        "enter": "sys.path.insert(0, path)",
        "load": "",
        "act": "gain = __import__('model').GAIN if episode.seed else int('v1' in self.path)",
    },
    "weights on the class": {
        "enter": "P.gain = int('v1' in path)",
        "load": "",
        "act": "gain = self.gain",
    },
}


@pytest.fixture
def toy(toy):
    for checkpoint, folder, gain in zip(toy.checkpoints, ("v1", "v2"), (1, 0), strict=True):
        toy.file(f"{folder}/model.py", f"GAIN = {gain}")
        checkpoint.update(path=folder, server="own:P")
    toy.profiles[0]["cpu_cores"] = 1
    return toy


def successes(rows):
    return [rows.filter(checkpoint_id=name)["success"].sum() for name in ("old", "new")]


def pids(toy):
    return [set((toy.root / f"{name}.pids").read_text().split()) for name in ("v1", "v2")]


@pytest.mark.parametrize("habit", HABITS)
def test_one_job_leaves_the_commands_process_when_modules_collide(toy, habit):
    toy.file("own.py", OWN_FOLDER.format(**HABITS[habit]))
    before = list(sys.path)
    assert successes(toy.rows()) == [20, 0]
    assert sys.path == before
    assert "model" not in sys.modules


def test_one_job_stays_in_the_commands_process_when_they_do_not(toy):
    toy.file("own.py", OWN_FOLDER.format(enter="", load="", act="gain = 'v1' in self.path"))
    assert successes(toy.rows()) == [20, 0]
    assert pids(toy) == [{str(os.getpid())}] * 2


@pytest.mark.parametrize(
    ("memory_mb", "order"),
    [
        (200, ["near old", "near new", "close old", "close new"]),
        (199, ["near old", "close old", "near new", "close new"]),
    ],
)
def test_serial_finishes_a_task_first_if_both_processes_fit(toy, memory_mb, order):
    toy.file("own.py", OWN_FOLDER.format(**HABITS["insert"]))
    toy.file("model.py", "GAIN = -1")  # the checkpoint's folder comes before the catalog's
    toy.profiles[0]["memory_mb"] = memory_mb
    (worker,) = toy.plan().workers
    assert worker.memory_mb == memory_mb // 100 * 100
    rows = toy.rows(jobs=None)
    assert successes(rows) == [20, 0]
    assert set.isdisjoint(*pids(toy))
    played = rows.sort("started_at")["task_id", "checkpoint_id"].rows()
    assert [" ".join(key) for key, _ in itertools.groupby(played)] == order


def test_concurrent_checkpoints_are_planned_with_a_process_each(toy):
    toy.file("own.py", OWN_FOLDER.format(**HABITS["insert"]))
    toy.run["execution_mode"], toy.profiles[0]["cpu_cores"] = "concurrent", 2
    assert [worker.memory_mb for worker in toy.plan().workers] == [200]
    assert successes(toy.rows(jobs=None)) == [20, 0]
    toy.profiles[0]["memory_mb"] = 150
    with pytest.raises(refractal.RefractalError, match=r"200 MB of RAM \(100 x 2 processes\)"):
        toy.plan()


def test_a_module_that_the_scene_has_under_the_same_name_is_refused(toy):
    toy.file("own.py", OWN_FOLDER.format(**HABITS["insert"]))
    toy.file("model.py", "from toy_engine import Rail\nGAIN = 0.5")
    toy.scene["adapter"] = "model:Rail"
    with pytest.raises(
        refractal.RefractalError, match=r"from v1/model\.py, but .* means model\.py"
    ):
        toy.rows()
