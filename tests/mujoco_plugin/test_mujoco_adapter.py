import copy
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import pytest

from refractal import RefractalError, Start, StepReport
from refractal_mujoco import MujocoAdapter, MujocoPrimitives, plugin

WORLD = """
<mujoco>
  <statistic extent="3"/>
  <worldbody>
    <light name="lamp" pos="0 0 2"/>
    <camera name="top" pos="0 0 2"/>
    <geom type="plane" size="2 2 1"/>
    <body name="arm" pos="0 0 0.5">
      <joint name="swing" axis="0 1 0" damping="0.1"/>
      <geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0"/>
    </body>
    <body name="box" pos="0.5 0 0.1"><freejoint/><geom type="box" size=".05 .05 .05"/></body>
    <body name="marker" mocap="true" pos="1 1 1"/>
    <body name="post" pos="-1 0 0"><geom size="0.1"/></body>
  </worldbody>
  <actuator>
    <motor name="torque" joint="swing"/>
    <general joint="swing" dyntype="filter" dynprm="0.1" ctrlrange="-1 2"/>
  </actuator>
  <keyframe><key name="raised" qpos="-1  0 1 0.3  1 0 0 0"/></keyframe>
</mujoco>
"""
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (20, 2))
EVERYTHING = {
    "box.x": 0.4,
    "box.yaw": 1,
    "box.mass": 3,
    "box.friction": 0.2,
    "arm.z": 0.7,
    "post.y": 0.3,
    "marker.x": 2,
    "swing.qpos": 0.3,
    "top.fovy": 20,
    "lamp.intensity": 0.5,
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "world.xml").write_text(WORLD)
    return tmp_path / "world.xml"


def play(adapter, params=None):
    adapter.reset(Start(params=params or {}))
    for action in ACTIONS:
        assert adapter.step(action, True) is None
    return adapter.state().tobytes()


def model_bytes(model):
    buffer = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer.tobytes()


def test_stepping_equals_a_plain_mujoco_loop(path):
    adapter = MujocoAdapter(path, substeps=7)
    play(adapter)

    model = mujoco.MjModel.from_xml_string(WORLD)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    for action in ACTIONS:
        data.ctrl = action
        for _ in range(7):
            mujoco.mj_step(model, data)
    mujoco.mj_forward(model, data)

    assert adapter.observe()["states"].tolist() == [*data.qpos, *data.qvel]
    assert adapter.observe()["images"] == {}
    assert adapter.state().tolist() == [*data.qpos, *data.qvel, *data.act, 1, 1, 1, 1, 0, 0, 0]
    assert adapter.get_body_pose("arm") == [*data.body("arm").xpos, *data.body("arm").xquat]
    assert {type(entry) for entry in adapter.get_body_pose("arm")} == {float}


def test_later_steps_leave_an_observation_alone(path):
    adapter = MujocoAdapter(path)
    adapter.reset(Start())
    states = adapter.observe()["states"]
    before = states.copy()
    adapter.step(ACTIONS[0], True)
    assert (states == before).all()


def test_the_action_spec_describes_the_controls(path):
    spec = MujocoAdapter(path).action_spec
    assert (spec.size, spec.names) == (2, ("torque", "#1"))
    assert (spec.low, spec.high) == ((-np.inf, -1), (np.inf, 2))


def test_one_number_is_not_spread_over_all_controls(path):
    with pytest.raises(RefractalError, match="2 controls"):
        MujocoAdapter(path).step(np.ones(1), False)


def test_a_keyframe_is_the_start_and_parameters_go_on_top(path):
    adapter = MujocoAdapter(path, keyframe="raised")
    adapter.reset(Start(params={"box.x": 0.25, "box.mass": 2}))
    assert adapter.data.qpos.tolist() == [-1, 0.25, 1, 0.3, 1, 0, 0, 0]


def test_an_episode_alone_equals_the_same_episode_after_others(path):
    fresh, used = MujocoAdapter(path), MujocoAdapter(path)
    play(used, EVERYTHING)
    used.model.opt.gravity[2] = 1
    used.model.vis.headlight.active = 0
    used.model.stat.extent = 9
    used.model.dof_damping[:] = 5
    used.data.xfrc_applied[:] = 1
    assert play(used) == play(fresh)
    assert model_bytes(used.model) == model_bytes(fresh.model)


def test_nothing_accumulates_over_100_resets(path):
    fresh, used = MujocoAdapter(path), MujocoAdapter(path)
    for _ in range(100):
        used.reset(Start(params=EVERYTHING))
        used.step(ACTIONS[0], False)
    assert play(used, EVERYTHING) == play(fresh, EVERYTHING)
    assert model_bytes(used.model) == model_bytes(fresh.model)
    assert used.model.stat.extent == 3


def test_key_order_changes_nothing(path):
    backwards = dict(reversed(EVERYTHING.items()))
    assert play(MujocoAdapter(path), backwards) == play(MujocoAdapter(path), EVERYTHING)


def test_adapters_in_threads_agree_with_one_alone(path):
    with ThreadPoolExecutor(3) as pool:
        finals = set(pool.map(lambda _: play(MujocoAdapter(path), EVERYTHING), range(6)))
    assert finals == {play(MujocoAdapter(path), EVERYTHING)}


@pytest.mark.parametrize("torque", [1e9, np.nan])
def test_divergence_is_reported_quietly_and_forgotten_at_reset(path, torque, monkeypatch, capfd):
    monkeypatch.chdir(path.parent)
    adapter = MujocoAdapter(path)
    adapter.reset(Start())
    assert adapter.step(np.array([torque, 0]), False) == StepReport(diverged=True)
    assert list(path.parent.iterdir()) == [path]
    assert capfd.readouterr() == ("", "")
    assert play(adapter) == play(MujocoAdapter(path))


@pytest.mark.parametrize("memory", ["40K", "100K"])
def test_running_out_of_contact_memory_is_an_error(tmp_path, memory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "crowd.xml").write_text(f"""
    <mujoco><size memory="{memory}"/><worldbody><geom type="plane" size="9 9 1"/>
      <body pos="0 0 0.1"><freejoint/>
        <replicate count="100" offset="0.1 0 0"><geom type="box" size=".04 .04 .04"/></replicate>
      </body>
    </worldbody></mujoco>""")
    adapter = MujocoAdapter(tmp_path / "crowd.xml", substeps=200)
    adapter.reset(Start())
    with pytest.raises(RefractalError, match=r"memory|stack"):
        adapter.step(np.zeros(0), False)
    assert not (tmp_path / "MUJOCO_LOG.TXT").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"substeps": 0}, "substeps"),
        ({"substeps": True}, "substeps"),
        ({"substeps": 2.5}, "substeps"),
        ({"cameras": "top"}, "list of names"),
        ({"cameras": ["tpo"]}, "did you mean top"),
        ({"image_size": [64]}, "image_size"),
        ({"image_size": -1}, "image_size"),
        ({"keyframe": "raise"}, "did you mean raised"),
        ({"keyframe": 0}, "keyframe"),
    ],
)
def test_bad_arguments_are_refused(path, arguments, message):
    with pytest.raises(RefractalError, match=message):
        MujocoAdapter(path, **arguments)


def test_a_broken_or_missing_model_is_refused_with_the_reason(path):
    path.write_text(WORLD.replace("damping", "dampng"))
    with pytest.raises(RefractalError, match=r"(?s)world\.xml.*dampng"):
        MujocoAdapter(path)
    with pytest.raises(RefractalError, match="no such model"):
        MujocoAdapter(path.with_name("absent.xml"))


def test_a_subclass_consumes_and_translates_its_own_parameters(path):
    class Lunar(MujocoAdapter):
        def customize(self, params, rng):
            self.model.opt.gravity[2] *= params.pop("gravity", 1)
            params["box.z"] = params.pop("drop") + 0.05

    adapter = Lunar(path)
    start = Start(params={"gravity": 0.5, "drop": 1})
    for _ in range(2):
        adapter.reset(start)
        adapter.step(np.zeros(2), False)
        assert adapter.data.qvel[3] == pytest.approx(-9.81 * 0.5 * 0.02)
    assert adapter.get_body_pose("box")[2] == pytest.approx(1.05, abs=0.01)
    with pytest.raises(RefractalError, match="wind: nothing consumes it"):
        adapter.reset(Start(params={"drop": 1, "wind": 2}))


def test_edits_that_a_reset_would_lose_are_refused(path):
    adapter = MujocoAdapter(path)
    adapter.model.opt.timestep = 0.001
    with pytest.raises(RefractalError, match=r"opt\.timestep changed.*customize"):
        adapter.reset(Start())
    adapter = MujocoAdapter(path)
    adapter.data = copy.copy(adapter.data)
    with pytest.raises(RefractalError, match="cannot be replaced"):
        adapter.reset(Start())


def test_primitives_follow_a_simulator_that_replaces_its_model():
    class Foreign(MujocoPrimitives):
        def load(self, xml):
            self.model = mujoco.MjModel.from_xml_string(xml)
            self.data = mujoco.MjData(self.model)
            mujoco.mj_forward(self.model, self.data)

    world = Foreign()
    world.load(WORLD)
    assert world.get_body_pose("post") == [-1, 0, 0, 1, 0, 0, 0]
    assert [world.resolve(name) for name in ("post", "torque")] == [("body", 4), ("actuator", 0)]
    world.load('<mujoco><worldbody><body name="post" pos="3 2 1"/></worldbody></mujoco>')
    assert world.get_body_pose("post") == [3, 2, 1, 1, 0, 0, 0]
    assert world.resolve("post") == ("body", 1)
    for primitive in (world.resolve, world.get_body_pose):
        with pytest.raises(RefractalError, match="did you mean post"):
            primitive("pots")


def test_the_plugin_imports_no_simulator():
    code = (
        "import sys, refractal_mujoco.plugin as p; p.refractal_engines(); p.refractal_templates();"
        "assert not {'mujoco', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_engine_declares_the_adapters_arguments():
    engine, _ = plugin.refractal_engines()
    assert engine.arguments == tuple(inspect.signature(MujocoAdapter).parameters)[1:]
