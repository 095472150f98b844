"""Runs the adapter on Isaac Lab's PhysX asset classes, over its own mock views of PhysX.

It is a program, since it puts stand-ins for Isaac Sim among the modules. It prints what it saw.
"""

import json
import sys
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import isaaclab
import isaaclab.app
import isaaclab.utils
import numpy as np
import torch
import warp

from refractal import Placement, RefractalError, Start

WIDTH = 3
MODEL = Path(__file__).with_name("lab") / "linkage.usda"
KIT = ("carb", "usdrt", "omni", "omni.kit", "omni.kit.app")
seen = {"launches": []}


@contextmanager
def launch_simulation(cfg, arguments):
    seen["launches"].append({"pxr": "pxr" in sys.modules, "cameras": arguments["enable_cameras"]})
    if len(seen["launches"]) == 1:
        isaaclab.utils.has_kit = lambda: True
        if "--launch-only" in sys.argv:
            raise RefractalError("launched")
        replace_simulation()
    yield


def replace_simulation():
    from refractal_isaac.simulations import scenes

    sys.modules.update({name: MagicMock() for name in KIT})
    # Pinned memory needs a GPU's driver.
    warp.get_device("cpu").pinned_allocator = warp.get_device("cpu").default_allocator
    sys.path.append(str(Path(isaaclab.__file__).parent / "source/isaaclab/test/assets"))
    scenes.SimulationContext, scenes.InteractiveScene = lambda cfg: simulation, make_scene


def render():
    pose = assets["puck"].root_view.get_transforms().numpy()
    frame[:] = torch.tensor(pose[:, 0] * 100)[:, None, None, None]


def refilling(getter):
    """PhysX refills one array, and Isaac Lab keeps views of it. The mocks make a new one."""
    kept = []

    def get(view):
        if kept:
            kept[0].assign(getter(view))
        else:
            kept.append(getter(view))
        return kept[0]

    return get


def by_rows(setter, values, indices):
    setter(warp.array(values.numpy()[indices.numpy()], device="cpu"), indices)


def make_scene(cfg):
    import _articulation_iface_test_utils as articulations
    import _rigid_object_iface_test_utils as rigid_objects
    from isaaclab.sensors import Camera
    from isaaclab_physx.test.fixtures.views import MockArticulationViewWarp, MockRigidBodyViewWarp
    from pxr import Usd

    for view in (MockArticulationViewWarp, MockRigidBodyViewWarp):
        for name in (name for name in vars(view) if name.startswith("get_")):
            setattr(view, name, refilling(getattr(view, name)))
    np.random.seed(0)  # the mocks start with random numbers
    arm, _ = articulations.create_physx_articulation(WIDTH, 1, 2, device="cpu", is_fixed_base=True)
    puck, _ = rigid_objects.create_physx_rigid_object(WIDTH, device="cpu")
    arm.cfg = cfg.arm.replace(prim_path="/Scene/arm")
    arm._process_actuators_cfg()
    arm.data.joint_pos_limits.torch[:] = torch.tensor([-1.0, 1.0])
    puck.cfg, puck.root_view.prim_paths[:] = cfg.puck, ["/Scene/puck"] * WIDTH
    assets.update(arm=arm, puck=puck)
    for asset in assets.values():
        asset._check_shapes, asset.root_view._noop_setters = True, False
    # These mocks do not take the whole arrays that Isaac Lab gives to PhysX.
    for setter in ("set_coms", "set_masses", "set_inertias", "set_dof_max_forces"):
        setattr(arm.root_view, setter, partial(by_rows, getattr(arm.root_view, setter)))
    puck.root_view.set_transforms = partial(by_rows, puck.root_view.set_transforms)
    for setter in ("set_coms", "set_masses", "set_inertias"):
        setattr(puck.root_view, setter, MagicMock())
    camera = MagicMock(spec=Camera, cfg=cfg.eye)
    camera.data.output = {"rgb": SimpleNamespace(torch=frame)}

    def each(method):
        return lambda *arguments: [getattr(asset, method)(*arguments) for asset in assets.values()]

    return SimpleNamespace(
        articulations={"arm": arm},
        rigid_objects={"puck": puck},
        sensors={"eye": camera},
        **dict.fromkeys(("cable_objects", "deformable_objects", "surface_grippers"), ()),
        rigid_object_collections=(),
        **{name: each(name) for name in ("reset", "update", "write_data_to_sim")},
        sim=simulation,
        stage=Usd.Stage.Open(str(MODEL)),
        env_prim_paths=["/Scene"],
        env_origins=torch.zeros(WIDTH, 3),
        num_envs=WIDTH,
        device="cpu",
        physics_dt=0.01,
    )


def play(worlds):
    lanes, lane, (arm, puck) = (
        np.arange(WIDTH),
        worlds.lane(1),
        (a.root_view for a in assets.values()),
    )

    def in_physx():
        views = arm.get_masses(), arm.get_dof_max_forces(), arm.get_coms()
        return [view.numpy().tolist() for view in views]

    seen["first"] = in_physx()
    params = {"puck.x": 0.5, "puck.yaw": 1, "joint_0.qpos": 0.1}
    worlds.reset_batch(lanes, [Start(params=params)] * WIDTH)
    seen["capabilities"] = lane.scene_capabilities(None)
    seen["pixels"] = [int(worlds.observe_batch(lanes)["images"]["eye"][1].max())]
    lane.set_body_pose("puck", [0.25, 0, 0])
    seen["pixels"].append(int(worlds.observe_batch(lanes)["images"]["eye"][1].max()))
    lane.set_body_mass("body_1", 7)
    lane.scale_actuator("joint_0", 0.5)
    lane.apply_force("puck", [1, 2, 3, 0, 0, 0])
    puck.apply_forces_and_torques_at_position = lambda force_data, **_: seen.update(
        forces=force_data.numpy().reshape(WIDTH, 3).tolist()
    )
    worlds.step_batch(np.zeros((WIDTH, 1)), lanes >= 0, lanes >= 0)
    seen["written"] = in_physx()
    worlds.reset_batch(lanes, [Start()] * WIDTH)
    seen["restored"] = in_physx()


assets, frame = {}, torch.zeros((WIDTH, 2, 2, 3), dtype=torch.uint8)
simulation = MagicMock(physics_manager=SimpleNamespace(set_decimation=bool), render=render)
isaaclab.app.launch_simulation = launch_simulation
installed = metadata.version
metadata.version = lambda name: "0" if name == "isaacsim" else installed(name)

if __name__ == "__main__":
    from refractal_isaac.adapter import IsaacAdapter

    try:
        if "--pxr-first" in sys.argv:
            import pxr  # noqa: F401
        if "--launch-only" in sys.argv:
            from lab.balancing import Managed

            IsaacAdapter.batch_of(Managed)(placement=Placement(), presets=["isaacsim_physx"])
        play(
            IsaacAdapter(MODEL, placement=Placement(width=WIDTH), physics="physx", cameras=["eye"])
        )
    except RefractalError as error:
        seen["refusal"] = str(error)
    print(json.dumps(seen))
