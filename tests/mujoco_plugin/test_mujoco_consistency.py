"""Writes that MuJoCo would otherwise cancel, hide or sleep through."""

import mujoco
import numpy as np
import pytest
from mujoco_episodes import Holder, at, check, play, play_all

from refractal import ActionSpec, Adapter, RefractalError, Start, StepReport
from refractal_mujoco import MujocoAdapter


@pytest.fixture
def scene(tmp_path):
    def scene(bodies, option='gravity="0 0 -10">', actuators="", **arguments):
        (tmp_path / "scene.xml").write_text(
            f"<mujoco><option {option}</option><worldbody>{bodies}</worldbody>"
            f"<actuator>{actuators}</actuator></mujoco>"
        )
        return MujocoAdapter(tmp_path / "scene.xml", **arguments)

    return scene


FLOATING = '<body name="load" gravcomp="1"><freejoint/><geom size=".1" mass="1"/></body>'


@pytest.mark.parametrize(("factor", "acceleration"), [(2, -10 / 2), (10, -90 / 10), (0.5, 5 / 0.5)])
def test_added_mass_weighs_on_a_body_whose_own_weight_is_compensated(scene, factor, acceleration):
    world = scene(FLOATING)
    play(world, at(0, "scale_mass", "load", factor=factor))
    assert world.data.qvel[2] == pytest.approx(acceleration * 0.2)
    play(world, params=f'{{"load.mass": {factor}}}')
    assert world.data.qvel[2] == pytest.approx(acceleration * 0.2)


SLOPE = 'gravity="3 0 -10" cone="elliptic" impratio="50">'
BOXES = """
<body name="table" {}><geom name="top" type="box" size="5 5 .1" pos="0 0 -.1"/></body>
<body name="box" pos="0 0 .05"><freejoint/><geom type="box" size=".05 .05 .05"/></body>
<body name="spare" pos="0 1 .05"><freejoint/><geom type="box" size=".05 .05 .05"/></body>
"""


@pytest.mark.parametrize(
    ("earlier", "params"),
    [
        ([], "{}"),
        ([at(0, "scale_friction", "box", 2, factor=0.9)], "{}"),
        ([], '{"box.friction": 1}'),
    ],
)
def test_an_earlier_friction_write_masks_no_later_one(scene, earlier, params):
    world = scene(BOXES.format(""), SLOPE)
    play(world, *earlier, at(5, "scale_friction", "table", factor=0.1), steps=55, params=params)
    assert world.get_body_pose("box")[0] == pytest.approx((3 - 0.1 * 10) / 2, rel=0.02)


@pytest.mark.skipif(not hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP"), reason="nothing sleeps")
@pytest.mark.parametrize(
    ("write", "axis", "distance"),
    [
        (at(30, "scale_friction", "top", factor=0.1), 0, (3 - 0.1 * 10) / 2),
        (at(30, "scale_friction", "box", factor=0.1), 0, (3 - 0.1 * 10) / 2),
        (at(30, "displace_body", "table", delta=[0, 0, -9]), 2, -10 / 2),
    ],
)
def test_a_write_wakes_the_body_that_it_concerns(scene, write, axis, distance):
    mocap = 'mocap="true"' * (write.type == "displace_body")
    world = scene(BOXES.format(mocap), f'sleep_tolerance=".01" {SLOPE}<flag sleep="enable"/>')
    policy = Holder(lambda _: (world.data.tree_asleep[0], world.get_body_pose("box")), action=[])
    play(world, write, steps=80, policy=policy)
    assert mocap or policy.notes[29][0] >= 0
    moved = world.get_body_pose("box")[axis] - policy.notes[29][1][axis]
    assert moved == pytest.approx(distance, rel=0.02)


@pytest.mark.skipif(not hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP"), reason="nothing sleeps")
def test_a_sleeper_falls_once_it_is_heavier(scene):
    world = scene(FLOATING, 'gravity="0 0 -10"><flag sleep="enable"/>')
    policy = Holder(lambda _: world.data.tree_asleep[0], action=[])
    play(world, at(5, "scale_mass", "load", factor=2), steps=15, policy=policy)
    assert (policy.notes[4] >= 0, world.data.qvel[2]) == (True, pytest.approx(-5 * 0.2))


RAILS = """
<body name="cart">
  <joint type="slide" axis="1 0 0" range="-1 1"/><geom size=".1"/>
  <body name="turret">
    <joint axis="0 0 1"/><geom size=".1"/>
    <body name="lift">
      <joint type="slide" axis="0 0 1"/><joint type="slide" axis="1 0 0"/><geom size=".1"/>
    </body>
    <body name="boom"><joint type="slide" axis="1 0 0"/><geom size=".1"/></body>
  </body>
</body>"""


@pytest.mark.parametrize(
    ("body", "delta", "words"),
    [
        ("cart", [0, 0.1, 0], r"only along \[1.0, 0.0, 0.0\]"),
        ("cart", [2.5, 0, 0], "whole range is 2"),
        ("lift", [0.1, 0, 0], r"only along \[0.0, 0.0, -?1.0\]"),
        ("boom", [0.1, 0, 0], "turn with another joint"),
    ],
)
def test_a_shift_that_the_joints_cannot_make_is_refused_by_the_plan(scene, body, delta, words):
    with pytest.raises(RefractalError, match=words):
        check(at(5, "displace_body", body, delta=delta), scene(RAILS).scene_capabilities(None))


@pytest.mark.parametrize("target", ["?", ("b", "a")])
def test_a_body_and_one_that_it_carries_are_each_shifted_once(scene, target):
    slide = '<joint type="slide" axis="1 0 0"/><geom size=".1"/>'
    world = scene(f'<body name="a">{slide}<body name="b">{slide}</body></body>')
    shift = at(0, "displace_body", target, delta=[0.5, 0, 0])
    play(world, shift, steps=1, capabilities=world.scene_capabilities(None))
    assert [world.get_body_pose(name)[0] for name in "ab"] == pytest.approx([0.5, 0.5])


class Lagging(Adapter):
    """Reads `xpos` and writes `qpos`, with nothing that brings the one up to the other."""

    action_spec = ActionSpec(0)

    def __init__(self, model):
        self.model, self.data = model, mujoco.MjData(model)

    def reset(self, start):
        mujoco.mj_resetData(self.model, self.data)
        self.data.qvel[0] = 2
        mujoco.mj_forward(self.model, self.data)

    def observe(self):
        return {"states": self.state(), "images": {}}

    def step(self, action, observe):
        mujoco.mj_step(self.model, self.data)

    def state(self):
        return np.concatenate([self.data.qpos, self.data.qvel])

    def get_body_pose(self, name):
        return list(self.data.body(name).xpos)

    def set_body_pose(self, name, pose):
        self.data.qpos[:3] = pose[:3]


def test_a_getter_that_lags_is_corrected_and_the_move_proved_by_the_state(scene):
    world = Lagging(scene(FLOATING, 'timestep=".01">').model)
    (receipt,) = play(world, at(5, "displace_body", "load", delta=[0.01, 0.02, 0])).receipts
    assert world.data.qpos[:3] == pytest.approx([2 * 0.1 + 0.01, 0.02, 0])
    assert np.subtract(receipt["after"], receipt["before"]) == pytest.approx([0.01, 0.02, 0])


def test_a_setter_that_moves_nothing_is_still_refused(scene):
    world = Lagging(scene(FLOATING).model)
    world.set_body_pose = lambda name, pose: None
    (outcome,) = play_all([world], [[at(5, "displace_body", "load", delta=[0.01, 0, 0])]])
    assert outcome.ending.cause == "refused"


def test_a_pattern_for_all_lights_has_the_headlight_and_those_without_a_name(scene):
    lit = '<light pos="0 0 3"/><light name="lamp" pos="1 0 3"/><light active="false"/>'
    world = scene(lit + '<camera name="top"/>', cameras=["top"])
    dark = at(0, "scale_light", "*", factor=0)
    assert check(dark, world.scene_capabilities(None)) == ["#0", "lamp", "headlight"]


@pytest.mark.skipif(not hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP"), reason="nothing sleeps")
def test_a_fixed_camera_moves_where_bodies_may_sleep(scene):
    world = scene(FLOATING + '<camera name="top" pos="0 0 2"/>', '><flag sleep="enable"/>')
    play(world, at(5, "move_camera", "top", delta=[1, 0, 0]))
    assert world.data.cam_xpos[0].tolist() == [1, 0, 2]


def test_a_small_shift_past_a_soft_limit_is_made_and_a_large_one_refused(scene):
    world = scene('<body name="cart"><joint type="slide" range="0 1"/><geom size=".1"/></body>')
    shifts = [[at(5, "displace_body", "cart", delta=[0, 0, -size])] for size in (0.03, 0.07)]
    small, large = play_all([world], shifts)
    assert small.receipts[0]["after"][2] == pytest.approx(-0.03, abs=1e-3)
    assert "would leave its range" in large.ending.detail


def test_a_push_that_the_scene_wipes_out_is_refused_though_the_episode_terminates(scene):
    class Wiping(MujocoAdapter):
        def step(self, action, observe):
            self.data.xfrc_applied[:] = 0
            super().step(action, observe)
            return StepReport(terminated=self.data.time > 0.07)

    world = Wiping(scene(FLOATING)._path)
    (outcome,) = play_all([world], [[at(1, "apply_force", "load", wrench=[1, 0, 0])]])
    assert (outcome.ending.cause, "did not last" in outcome.ending.detail) == ("refused", True)


HANGING = '<body name="load" {}><joint name="j" type="slide" {}/><geom size=".1" mass="1"/></body>'


def test_a_muscle_grows_no_stronger_with_its_load(scene):
    muscle = '<muscle joint="j" lengthrange="-.3 .3"/>'
    world, forces = scene(HANGING.format("", ""), actuators=muscle), []
    for factor in (1, 3):
        world.reset(Start())
        world.set_body_mass("load", factor)
        world.data.act[0] = 0.5
        mujoco.mj_forward(world.model, world.data)
        forces.append(world.data.actuator_force[0])
    assert forces[0] == forces[1] != 0


@pytest.mark.skipif(not hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP"), reason="nothing sleeps")
def test_a_sleeper_falls_once_its_motor_is_too_weak(scene):
    option, motor = (
        'gravity="0 0 -10"><flag sleep="enable"/>',
        '<motor joint="j" ctrlrange="0 10"/>',
    )
    world = scene(HANGING.format('sleep="allowed"', ""), option, motor)
    policy = Holder(lambda _: world.data.tree_asleep[0], action=[10])
    play(world, at(5, "scale_actuator", "j", factor=0.2), steps=15, policy=policy)
    assert (policy.notes[4] >= 0, world.data.qvel[0]) == (True, pytest.approx(-8 * 0.2))


def test_a_setter_that_moves_another_body_proves_nothing(scene):
    world = Lagging(scene(FLOATING + '<body name="post" pos="9 0 0"/>').model)
    (outcome,) = play_all([world], [[at(5, "displace_body", "post", delta=[0.01, 0, 0])]])
    assert outcome.ending.cause == "refused"
