"""vla-eval's own benchmark classes, over stand-ins for their simulators, and its own server."""

import asyncio
import importlib
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from doubles import foreign_simulators
from toy_servers import Served, vla_eval_server
from vla_eval.benchmarks.robotwin import benchmark as robotwin
from vla_eval.connection import Connection
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.runners.sync_runner import SyncEpisodeRunner

from refractal import CatalogError, Episode, Episodes, Interface, Start, pack_message
from refractal.builtin.bridges.benchmarks import wrap_benchmark
from refractal.builtin.bridges.model_server import ModelServerPolicy
from refractal.builtin.bridges.vla_eval import VlaEvalSession

LIFT = {"task_name": "lift", "test_num": 3, "skip_expert_check": True, "fast_init": False}
# The class, its arguments, a task's name, and the length of an action.
CLASSES = {
    "maniskill2": ("ManiSkill2Benchmark", {}, "PickCube-v0", 7),
    "mikasa": ("MIKASABenchmark", {}, "RememberColor3-v0", 8),
    "robomme": ("RoboMMEBenchmark", {"tasks": ["Copy"]}, "Copy", 8),
    "robotwin": ("RoboTwinBenchmark", LIFT, "lift", 14),
}
IDLE = """
class Idle:
    def __init__(self, path, size):
        self.size = size

    def act(self, observation, episode):
        return [0.0] * self.size
"""


@pytest.fixture(autouse=True)
def simulators(tmp_path, monkeypatch):
    root = foreign_simulators.robotwin_folder(tmp_path / "RoboTwin")
    monkeypatch.setattr(robotwin, "ROBOTWIN_ROOT", root)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    for name, module in foreign_simulators.modules(root).items():
        monkeypatch.setitem(sys.modules, name, module)


def class_of(name):
    module = importlib.import_module(f"vla_eval.benchmarks.{name}.benchmark")
    return getattr(module, CLASSES[name][0])


def use(toy, name, indexes=(0, 1, 2), **more):
    cls, params, instruction, size = CLASSES[name]
    external = {"provider": f"vla_eval.benchmarks.{name}.benchmark:{cls}", "params": params | more}
    toy.scene.update(engine="external", model=None, external=external)
    judged = {"predicate": "refractal.predicates:from_benchmark", "max_steps": 5}
    toy.tasks[:] = [{"id": "job", "scene": "rail", "instruction": instruction, **judged}]
    toy.sets[0]["params"] = {"init_state_index": {"choices": list(indexes)}}
    toy.run["seeds"] = 1
    toy.file("idle.py", IDLE)
    toy.checkpoints[0].update(server="idle:Idle", server_args={"size": size})


class Listener(PredictModelServer):
    """Like DB-CogACT, it can refuse an episode whose task lacks a field."""

    def __init__(self, size=2, needs="name"):
        super().__init__()
        self.size, self.needs, self.heard = size, needs, []

    async def on_episode_start(self, config, ctx):
        assert self.needs in config["task"]
        self.heard.append([config["task"]])
        await super().on_episode_start(config, ctx)

    def predict(self, obs, ctx):
        self.heard[-1].append(obs)
        return {"actions": np.zeros(self.size)}


@pytest.mark.parametrize("name", CLASSES)
def test_a_start_depends_on_its_scenario_alone(name):
    def starts(order):
        with closing(wrap_benchmark(class_of(name), {}, CLASSES[name][1])) as world:
            for seed, index in enumerate(order):
                params, rng = {"init_state_index": index}, np.random.default_rng(seed)
                world.reset(Start(params=params, instruction=CLASSES[name][2], rng=rng))
                yield index, world.state().tobytes()
                assert world.step(np.zeros(CLASSES[name][3]), True) is not None

    here, forward = Path.cwd(), dict(starts([0, 1, 2]))
    assert len(set(forward.values())) == 3
    assert set(starts([2, 2, 0, 1])) == set(forward.items())
    assert Path.cwd() == here


@pytest.mark.parametrize("name", ["robomme", "robotwin"])
def test_a_server_hears_what_vla_evals_own_runner_would_tell_it(toy, name):
    async def their_episode(url):
        benchmark = class_of(name)(**CLASSES[name][1])
        task = {**benchmark.get_tasks()[-1], "episode_idx": 2}
        async with Connection(url) as connection:
            await SyncEpisodeRunner().run_episode(benchmark, task, connection, max_steps=5)

    use(toy, name, [2])
    with vla_eval_server(model := Listener(CLASSES[name][3], "episode_idx")) as url:
        rows = toy.rows(servers={"new": url})
        ours = model.heard[-1]
        asyncio.run(their_episode(url))
    assert rows["success"].to_list() == [True, True]
    np.testing.assert_equal(ours, theirs := model.heard[-1])
    assert [{key: type(value) for key, value in each.items()} for each in ours] == [
        {key: type(value) for key, value in each.items()} for each in theirs
    ]
    # The probes that tell one server from another were answered too.
    assert len(model.heard) > 3


def test_a_reworded_instruction_does_not_leak_through_the_task(toy):
    use(toy, "robotwin", [1])
    toy.sets[0]["perturbations"] = [
        {"type": "reword_instruction", "at_step": 0, "args": {"text": "up"}}
    ]
    with vla_eval_server(model := Listener(14)) as url:
        toy.rows(servers={"new": url})
    assert model.heard[-1][0] == {
        "name": "lift",
        "suite": "robotwin",
        "seed": 100_001,
        "episode_idx": 1,
        "instruction": "up",
    }


WATCHER = """
import numpy as np
from vla_eval.model_servers.predict import PredictModelServer


class Watcher(PredictModelServer):
    def __init__(self, path):
        super().__init__()

    async def on_episode_start(self, config, ctx):
        assert config["task"] == {"name": "Copy", "env_id": "Copy", "episode_idx": 1}
        await super().on_episode_start(config, ctx)

    def predict(self, obs, ctx):
        assert len(obs.get("video_history") or []) == (3 if ctx.is_first else 0)
        return {"actions": np.zeros(7)}
"""


@pytest.mark.parametrize("served", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_server_class_gets_the_task_and_the_conditioning_video(toy, served):
    use(toy, "robomme", [1], action_space="ee_pose")
    toy.file("watcher.py", WATCHER)
    toy.checkpoints[0]["server_args"]["size"] = 7
    toy.checkpoints[1]["server"] = "watcher:Watcher"
    if served:
        with Served(toy, "new") as server:
            rows = toy.rows(servers={"new": server.url})
    else:
        rows = toy.rows()
    assert rows.select("success", "error").rows() == [(True, None)] * 2


def test_robotwin_has_as_many_starts_as_seeds(toy):
    use(toy, "robotwin", [2, 3])
    with pytest.raises(CatalogError, match="from 0 to 2, not 3"):
        toy.build()


@pytest.mark.parametrize(
    "provider",
    ["robocasa.benchmark:RoboCasaBenchmark", "robocasa365.benchmark:RoboCasa365Benchmark"],
)
def test_a_class_that_would_draw_from_the_systems_entropy_is_refused(toy, provider):
    use(toy, "mikasa")
    toy.scene["external"] = {"provider": f"vla_eval.benchmarks.{provider}"}
    with pytest.raises(CatalogError, match="would give each checkpoint other starts"):
        toy.build()


class Refilling(PredictModelServer):
    """Writes each action into one array, which is harmless where each is sent off at once."""

    def __init__(self, path):
        super().__init__()
        self.action = np.zeros(1)

    async def on_observation(self, obs, ctx):
        if obs["states"][0] < 0:
            sys.exit("no such state")
        self.action[:] = obs["states"]
        await ctx.send_action({"actions": self.action})


def answers_of_refilling(*states):
    lanes = np.arange(len(states))
    episodes = Episodes([Episode(rng=np.random.default_rng(0)) for _ in lanes], lanes, 0 * lanes)
    with closing(ModelServerPolicy(Refilling, "", {}, Interface())) as policy:
        return policy.act_batch({"states": np.array(states)[:, None]}, episodes)


def test_a_model_server_that_refills_one_array_gives_each_lane_its_own_action():
    assert np.array(answers_of_refilling(1.0, 2.0, 3.0)).tolist() == [[1.0], [2.0], [3.0]]


def test_a_model_server_that_exits_costs_only_that_lanes_episode():
    failed, answered = answers_of_refilling(-1.0, 2.0)
    assert isinstance(failed, SystemExit)
    assert answered.tolist() == [2.0]


def test_waiting_for_another_clients_episode_does_not_count_against_the_timeout():
    frames = [("refractal.waiting", {}, 0), ("action", {"actions": [0.5]}, 1)]
    packed = (pack_message({"type": t, "payload": p, "seq": seq}) for t, p, seq in frames)
    wire = SimpleNamespace(timeout=60, deadline=0, send=len, receive=packed.__next__)
    (session := VlaEvalSession(wire, {})).send({"states": np.zeros(1)})
    assert session.receive() == [0.5]
    assert wire.deadline >= 60
