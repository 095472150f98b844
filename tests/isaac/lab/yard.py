"""The starter's scene again, as an Isaac Lab config that spawns its parts."""

from pathlib import Path

from isaaclab import sim
from isaaclab.actuators import DelayedPDActuatorCfg, ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg, AssetBaseCfg, RigidObjectCfg
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.utils import configclass


@configclass
class Yard(InteractiveSceneCfg):
    table = AssetBaseCfg(
        prim_path="{ENV_REGEX_NS}/table",
        spawn=sim.CuboidCfg(size=(1.2, 0.8, 0.1), collision_props=sim.UsdPhysicsCollisionCfg()),
        init_state=AssetBaseCfg.InitialStateCfg(pos=(0.1, 0, -0.05)),
    )
    gantry = ArticulationCfg(
        prim_path="{ENV_REGEX_NS}/gantry",
        spawn=sim.UsdFileCfg(usd_path=str(Path(__file__).with_name("gantry.usda"))),
        init_state=ArticulationCfg.InitialStateCfg(pos=(-0.15, 0, 0.02), joint_pos={"along": 0.01}),
        actuators={
            "rails": ImplicitActuatorCfg(joint_names_expr=[".*"], stiffness=400, damping=20)
        },
    )
    puck = RigidObjectCfg(
        prim_path="{ENV_REGEX_NS}/puck",
        spawn=sim.CuboidCfg(
            size=(0.05, 0.05, 0.03),
            rigid_props=sim.UsdPhysicsRigidBodyCfg(),
            mass_props=sim.MassCfg(mass=0.3),
            collision_props=sim.UsdPhysicsCollisionCfg(),
        ),
        init_state=RigidObjectCfg.InitialStateCfg(pos=(0.02, 0, 0.015)),
    )


@configclass
class Lagging(Yard):
    def __post_init__(self):
        self.gantry.actuators["rails"] = DelayedPDActuatorCfg(
            joint_names_expr=[".*"], stiffness=40, damping=2, min_delay=0, max_delay=8
        )


def motorised(actuator):
    """A yard whose rails have this actuator."""

    @configclass
    class Motorised(Yard):
        def __post_init__(self):
            self.gantry.actuators["rails"] = actuator.replace(joint_names_expr=[".*"])

    return Motorised
