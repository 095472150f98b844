import logging
import math

import mujoco
import numpy as np
import pytest

from refractal import RefractalError, Start
from refractal_mujoco import MujocoAdapter

WORLD = """
<mujoco>
  <compiler angle="radian" eulerseq="XYZ"/>
  <worldbody>
    <light name="lamp" pos="0 0 2"/>
    <light name="unlit" active="false"/>
    <camera name="top" pos="0 0 2"/>
    <camera name="lens" sensorsize="1 1" focal="1 1" resolution="8 8"/>
    <body name="kit/box.1" pos="1 2 3" euler="0.2 0.3 0.4">
      <freejoint name="loose"/><geom type="box" size=".1 .2 .3" mass="2"/>
    </body>
    <body name="marker" mocap="true" pos="1 2 4" euler="0.2 0.3 0.4"><geom size=".1"/></body>
    <body name="shelf" pos="4 0 1" euler="0.2 0.3 0.4">
      <geom type="box" size=".2 .2 .02"/>
      <body name="door" pos="0 0.5 0.5" euler="0.1 0 1">
        <joint name="hinge" pos="0.2 0 0" range="-1 1"/><geom size=".1"/>
        <body name="knob" pos="0.3 0 0">
          <joint name="ball" type="ball" range="0 1"/><geom size=".05"/>
          <body name="tip" pos="0.1 0 0"/>
        </body>
      </body>
    </body>
    <body name="upended" euler="0 1.5707963267948966 0"/>
  </worldbody>
</mujoco>
"""


@pytest.fixture
def open_world(tmp_path):
    def open_world(xml=WORLD, **arguments):
        (tmp_path / "world.xml").write_text(xml)
        return MujocoAdapter(tmp_path / "world.xml", **arguments)

    return open_world


def roll_pitch_yaw(adapter, body):
    matrix = adapter.data.body(body).xmat.reshape(3, 3)
    return (
        math.atan2(matrix[2, 1], matrix[2, 2]),
        -math.asin(matrix[2, 0]),
        math.atan2(matrix[1, 0], matrix[0, 0]),
    )


@pytest.mark.parametrize("body", ["kit/box.1", "marker", "shelf", "door", "knob", "tip"])
def test_a_pose_is_absolute_and_keeps_what_is_not_named(open_world, body):
    adapter = open_world()
    adapter.reset(Start(params={"hinge.qpos": 0.7}))
    y, (roll, pitch, _) = adapter.get_body_pose(body)[1], roll_pitch_yaw(adapter, body)
    pose = {f"{body}.x": -2, f"{body}.z": 7, f"{body}.yaw": 4}
    adapter.reset(Start(params={**pose, "hinge.qpos": 0.7}))
    assert adapter.get_body_pose(body)[:3] == pytest.approx([-2, y, 7])
    assert roll_pitch_yaw(adapter, body) == pytest.approx((roll, pitch, 4 - math.tau))
    assert adapter.data.joint("hinge").qpos == 0.7


def test_a_child_is_placed_after_its_parent(open_world):
    adapter = open_world()
    adapter.reset(Start(params={"knob.x": 1, "shelf.x": 9, "shelf.yaw": 2}))
    assert [adapter.get_body_pose(body)[0] for body in ("knob", "shelf")] == pytest.approx([1, 9])


@pytest.mark.parametrize("sleep", [False, True])
def test_a_moved_static_body_collides_where_it_now_is(open_world, sleep):
    if sleep and not hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP"):
        pytest.skip("this MuJoCo has no sleeping")
    flag = '<flag sleep="enable"/>' if sleep else ""
    adapter = open_world(
        f"""<mujoco><option>{flag}</option><worldbody>
          <geom type="plane" size="9 9 1"/>
          <body name="shelf" pos="0 0 0.2">
            <geom type="box" size=".2 .2 .05"/><geom size=".05" pos="0 .5 0"/>
          </body>
          <body name="ball" pos="3 0 0.8"><freejoint/><geom size=".05"/></body>
        </worldbody></mujoco>""",
        substeps=600,
    )
    for params, height in [({"shelf.x": 3, "shelf.z": 0.5}, 0.6), ({}, 0.05)]:
        adapter.reset(Start(params=params))
        adapter.step(np.zeros(0), False)
        assert adapter.get_body_pose("ball")[2] == pytest.approx(height, abs=0.002)


def test_a_mass_gives_the_model_that_compiling_with_it_would(open_world):
    adapter = open_world()
    adapter.reset(Start(params={"kit/box.1.mass": 5}))
    compiled = mujoco.MjModel.from_xml_string(WORLD.replace('mass="2"', 'mass="5"'))
    for field in ("body_mass", "body_inertia", "body_invweight0", "body_subtreemass", "dof_M0"):
        np.testing.assert_allclose(getattr(adapter.model, field), getattr(compiled, field))


def test_ball_and_free_joints_take_lists(open_world):
    adapter = open_world()
    turn = [math.cos(0.4), math.sin(0.4), 0, 0]
    adapter.reset(Start(params={"loose.qpos": [3, 2, 1, 0.707, 0, 0, 0.707], "ball.qpos": turn}))
    assert adapter.get_body_pose("kit/box.1") == pytest.approx([3, 2, 1, 0.5**0.5, 0, 0, 0.5**0.5])
    assert adapter.data.joint("ball").qpos == pytest.approx(turn)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"shelf_x": 1}, r"nothing consumes it; did you mean shelf\.x"),
        ({"door.mas": 1}, r"did you mean door\.mass"),
        ({"dor.x": 1}, r"dor\.x: the model has no body named 'dor'; did you mean door"),
        ({"door.qpos": 1}, "no joint named 'door'"),
        ({"door.x": "1"}, "finite number"),
        ({"door.x": True}, "finite number"),
        ({"door.x": math.nan}, "finite number"),
        ({"hinge.qpos": [0.5]}, "finite number"),
        ({"hinge.qpos": 1.1}, r"outside the joint's range, \[-1, 1\]"),
        ({"ball.qpos": 0.1}, "list of 4"),
        ({"ball.qpos": [0, 1, 0, 0]}, "outside the joint's range"),
        ({"loose.qpos": [0] * 7}, "length is 0"),
        ({"loose.qpos": [0, 0, 0, 1, 0, 0, 0], "kit/box.1.x": 1}, "both place one body"),
        ({"world.x": 1}, "cannot be moved"),
        ({"upended.yaw": 1}, "no yaw"),
        ({"door.mass": 0}, "above 0"),
        ({"shelf.mass": 1}, "no effect"),
        ({"marker.mass": 1}, "no effect"),
        ({"tip.mass": 1}, "massless"),
        ({"door.friction": -1}, "0 or more"),
        ({"tip.friction": 1}, "can collide"),
        ({"top.fovy": 180}, "between 0 and 180"),
        ({"lens.fovy": 30}, "ignores its fovy"),
        ({"lamp.intensity": -1}, "0 or more"),
        ({"unlit.intensity": 2}, "off or black"),
    ],
)
def test_what_cannot_be_applied_is_refused(open_world, params, message):
    with pytest.raises(RefractalError, match=message):
        open_world().reset(Start(params=params))


def test_a_write_that_does_not_read_back_is_refused(open_world, monkeypatch):
    monkeypatch.setattr("refractal_mujoco.parameters.write_pose", lambda *arguments: None)
    with pytest.raises(RefractalError, match=r"marker\.x: 5\.0 was written but 1\.0 reads back"):
        open_world().reset(Start(params={"marker.x": 5}))


@pytest.mark.parametrize(("cameras", "warnings"), [([], 1), (["top"], 0)])
def test_looks_that_no_camera_shows_warn_once(open_world, caplog, cameras, warnings):
    adapter = open_world(cameras=cameras)
    with caplog.at_level(logging.WARNING, "refractal"):
        for fovy in (20, 30):
            adapter.reset(Start(params={"top.fovy": fovy, "lamp.intensity": 2}))
    assert len(caplog.records) == warnings
