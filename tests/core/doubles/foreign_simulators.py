"""Stand-ins for the simulators under vla-eval's own classes. Each image shows where a cube is."""

from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np


def picture(rng):
    return rng.randint(0, 255, (4, 4, 3)).astype(np.uint8)


class ManiSkill:
    """As there, a new environment has the seed 2022, and a reset without one takes the next."""

    action_space = SimpleNamespace(shape=(8,))

    def __init__(self, name, **_):
        self.unwrapped = self
        self.reset(seed=2022)

    def reset(self, seed=None):
        if seed is not None:
            self.main = np.random.RandomState(seed)
        image = picture(np.random.RandomState(self.main.randint(2**31) if seed is None else seed))
        cameras = {"base_camera": {"rgb": image}}
        self.seen = {"image": cameras, "sensor_data": cameras}
        return self.seen, {}

    def step(self, action):
        return self.seen, np.float64(0), np.True_, np.False_, {"success": np.True_}

    def close(self):
        pass


class RoboMME:
    def __init__(self, action_space, **_):
        self.size = {"joint_angle": 8, "ee_pose": 7}[action_space]

    def make_env_for_episode(self, index):
        self.rng = np.random.RandomState(index)
        return self

    def frames(self, count):
        return {
            "front_rgb_list": [picture(self.rng) for _ in range(count)],
            "joint_state_list": [np.zeros(7)],
            "gripper_state_list": [np.zeros(2)],
        }

    def reset(self):
        self.steps = 0
        return self.frames(4), {"task_goal": ["watch, then do the same"]}

    def step(self, action):
        assert len(action) == self.size
        self.steps += 1
        return self.frames(1), 0.0, self.steps == 2, False, {"status": "success"}

    def close(self):
        pass


class RoboTwin:
    eval_success, take_action_cnt, step_lim = True, 0, 5

    def setup_demo(self, seed, **_):
        self.image = picture(np.random.RandomState(seed))

    def set_instruction(self, instruction):
        self.words = instruction

    def take_action(self, action, action_type):
        assert Path("task_config").is_dir(), "it opens its assets by relative paths"

    def get_obs(self):
        cameras = {f"{name}_camera": {"rgb": self.image} for name in ("head", "left", "right")}
        joints = {"vector": np.zeros(14)}
        return {"observation": cameras, "joint_action": joints, "language": self.words}

    def close_env(self, clear_cache):
        pass


def robotwin_folder(root):
    files = {
        "task_config/demo_clean.yml": (
            "{embodiment: [arm], camera: {head_camera_type: eye}, clear_cache_freq: 5}"
        ),
        "_embodiment_config.yml": "arm: {file_path: .}",
        "_camera_config.yml": "eye: {h: 4, w: 4}",
        "config.yml": "{}",
    }
    (root / "task_config").mkdir(parents=True)
    for name, text in files.items():
        (root / name).write_text(text)
    return str(root)


def modules(robotwin_root):
    tensor = SimpleNamespace(unsqueeze=lambda axis: None)
    contents = {
        "gymnasium": {"make": ManiSkill, "envs": SimpleNamespace(registry={})},
        "mani_skill2.envs": {},
        "mikasa_robo_suite.vla.memory_envs": {},
        "mikasa_robo_suite.vla.utils.wrappers": {"StateOnlyTensorToDictWrapper": lambda env: env},
        "robomme.robomme_env": {},
        "robomme.env_record_wrapper": {"BenchmarkEnvBuilder": RoboMME},
        "envs": {"CONFIGS_PATH": robotwin_root},
        "envs.lift": {"lift": RoboTwin},
        "torch": {"from_numpy": lambda array: tensor, "tensor": np.array},
    }
    made = {}
    for name, members in contents.items():
        parts = name.split(".")
        for depth in range(1, len(parts) + 1):
            made.setdefault(path := ".".join(parts[:depth]), ModuleType(path))
        vars(made[name]).update(members)
    return made
