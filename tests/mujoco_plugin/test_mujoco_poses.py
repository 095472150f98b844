"""`get_body_pose` gives the present pose, whatever `data.xpos` holds."""

import mujoco
import numpy as np
import pytest

from refractal import Start
from refractal_mujoco import MujocoAdapter, MujocoPrimitives

PUCK = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0">{flag}</option>
  <worldbody>
    <body name="puck" pos="1 0 0"><freejoint/><geom size=".05"/></body>
    <body name="goal" mocap="true" pos="0 1 0"/>
    <body name="post" pos="0 2 0"/>
  </worldbody>
</mujoco>
"""


@pytest.mark.parametrize("flag", ["", '<flag sleep="enable"/>'])
def test_the_mixin_reads_the_present_pose_and_leaves_the_data_alone(flag):
    world = type("Plain", (MujocoPrimitives,), {})()
    world.model = mujoco.MjModel.from_xml_string(PUCK.format(flag=flag))
    world.data = mujoco.MjData(world.model)
    assert world.get_body_pose("post")[1] == 2
    world.model.body("post").pos[1] = 3
    mujoco.mj_resetData(world.model, world.data)
    world.data.qvel[0] = 2
    mujoco.mj_step(world.model, world.data, 5)
    world.data.mocap_pos[0, 1] = 4
    assert world.get_body_pose("puck")[0] == pytest.approx(1.1)
    assert [world.get_body_pose(name)[1] for name in ("goal", "post")] == [4, 3]
    assert world.data.body("puck").xpos[0] == pytest.approx(1.08)


def test_poses_are_present_in_customize_and_after_a_subclasses_own_step(tmp_path):
    class Own(MujocoAdapter):
        def customize(self, params, rng):
            self.data.qvel[0] = 2 * self.get_body_pose("puck")[0]

        def step(self, action, observe):
            mujoco.mj_step(self.model, self.data)

    (tmp_path / "puck.xml").write_text(PUCK.format(flag=""))
    world = Own(tmp_path / "puck.xml")
    for _ in range(2):
        world.reset(Start())
        world.step(np.zeros(0), False)
        assert world.get_body_pose("puck")[0] == pytest.approx(1.02)
