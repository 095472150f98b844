"""Isaac Lab's own cartpole tasks, on a local model, and a policy for them."""

from pathlib import Path

import torch
from isaaclab.actuators import IdealPDActuatorCfg
from isaaclab.envs import mdp
from isaaclab.managers import EventTermCfg
from isaaclab.utils import configclass
from isaaclab.utils.noise import UniformNoiseCfg
from isaaclab_tasks.core.cartpole import (
    cartpole_direct_env,
    cartpole_direct_env_cfg,
    cartpole_manager_env_cfg,
)

MODEL = str(Path(__file__).with_name("cartpole.usda"))


@configclass
class Managed(cartpole_manager_env_cfg.CartpoleEnvCfg):
    def __post_init__(self):
        super().__post_init__()
        self.scene.ground, self.scene.robot.spawn.usd_path = None, MODEL


@configclass
class Direct(cartpole_direct_env_cfg.CartpoleEnvCfg):
    def __post_init__(self):
        super().__post_init__()
        self.scene.ground, self.scene.cartpole.spawn.usd_path = None, MODEL


@configclass
class Noisy(Managed):
    def __post_init__(self):
        super().__post_init__()
        self.observations.policy.enable_corruption = True
        self.observations.policy.joint_pos_rel.noise = UniformNoiseCfg(n_min=-0.1, n_max=0.1)
        self.events.shove = EventTermCfg(
            func=mdp.push_by_setting_velocity,
            mode="interval",
            interval_range_s=(1, 2),
            params={"velocity_range": {}},
        )


@configclass
class Sinking(Managed):
    def __post_init__(self):
        super().__post_init__()
        more = {"gravity_distribution_params": ([0, 0, -2], [0, 0, -1]), "operation": "add"}
        self.events.sink = EventTermCfg(
            func=mdp.randomize_physics_scene_gravity,
            mode="startup",
            params=more | {"distribution": "uniform"},
        )


def load_every_lane(env, env_ids):
    env.scene["robot"].set_masses_index(masses=1 + torch.rand(env.num_envs, 3))


@configclass
class Loaded(Managed):
    def __post_init__(self):
        super().__post_init__()
        self.events.load = EventTermCfg(func=load_every_lane, mode="startup")


@configclass
class Motorised(Managed):
    """Newton runs such an actuator itself, and then takes all of a step's substeps in one call."""

    def __post_init__(self):
        super().__post_init__()
        self.scene.robot.actuators["cart_actuator"] = IdealPDActuatorCfg(
            joint_names_expr=["slider_to_cart"], stiffness=0, damping=0, actuator_effort_limit=20
        )


class ThrustingEnv(cartpole_direct_env.CartpoleEnv):
    def _apply_action(self):
        thrust = torch.ones(self.num_envs, 1, 3)
        composer = self.scene["cartpole"].permanent_wrench_composer
        composer.set_forces_and_torques_index(forces=thrust, body_ids=[2])


@configclass
class Thrusting(Direct):
    class_type: type = ThrustingEnv


class Balancer:
    def __init__(self, path):
        self.gains = {"idle": [0, 0, 0, 0], "active": [0.01, 0.6, 0.12, 0.12]}[path]

    def act_batch(self, observations, episodes):
        return observations["states"] @ [[gain] for gain in self.gains]


def settled(world):
    _, angle, _, turning = world.state()[:4]
    return abs(angle) < 0.1 and abs(turning) < 1 and world.episode_return > 0.3
