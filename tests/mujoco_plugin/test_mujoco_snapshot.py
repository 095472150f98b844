"""The shortcuts that make a reset quick leave out nothing."""

import mujoco
import numpy as np

from refractal import Start
from refractal_mujoco import MujocoAdapter, templates
from refractal_mujoco.edits.snapshot import Snapshot

MODEL = templates.STARTER / "assets/cube_bowl.xml"


def test_any_one_field_of_a_model_is_restored():
    snapshot = Snapshot(mujoco.MjModel.from_xml_path(str(MODEL)))
    assert {"opt.timestep", "vis.map.znear", "stat.extent"} <= snapshot._scalars.keys()
    for path, (owner, name, value) in snapshot._scalars.items():
        setattr(owner, name, type(value)(not value))
        assert snapshot.edited() == [path]
        snapshot.restore()
        assert snapshot.edited() == []
    for live, _ in snapshot._arrays.values():
        live.reshape(-1).view(np.uint8)[[0, -1]] ^= 1
        snapshot.restore()
        assert snapshot.edited() == []


def test_later_resets_build_the_model_that_a_first_one_would():
    used = MujocoAdapter(MODEL)
    for mass, friction in ((0.3, 0.2), (0.1, 0.9), (0.2, 0.0)):
        start = Start(params={"cube.mass": mass, "cube.friction": friction})
        (fresh := MujocoAdapter(MODEL)).reset(start)
        used.reset(start)
        ours, theirs = (Snapshot(world.model)._arrays.values() for world in (used, fresh))
        assert [live.tobytes() for live, _ in ours] == [live.tobytes() for live, _ in theirs]
