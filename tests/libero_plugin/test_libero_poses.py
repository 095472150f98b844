"""robosuite leaves `data.xpos` one physics step old."""

import numpy as np
import pytest
from libero_bench import BOWL, start

STILL = np.array([0, 0, 0, 0, 0, 0, -1.0])


def test_a_falling_bowl_is_read_and_displaced_where_it_is(adapter):
    adapter.reset(start(adapter, cameras=()))
    joint = adapter.data.joint(adapter.model.body(BOWL).jntadr[0])
    adapter.set_body_pose(BOWL, (joint.qpos[:3] + np.array([0, 0, 0.2])).tolist())
    adapter.step(STILL, False)
    pose, height = adapter.get_body_pose(BOWL), joint.qpos[2]
    assert pose[:3] == joint.qpos[:3].tolist()
    assert adapter.data.body(BOWL).xpos[2] == pytest.approx(height - 0.002 * joint.qvel[2])
    adapter.set_body_pose(BOWL, [pose[0] + 0.01, *pose[1:]])
    assert joint.qpos[2] == height
