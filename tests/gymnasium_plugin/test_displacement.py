"""Poses are those of the present state, and a move changes nothing but what it moves."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.mujoco import MujocoEnv

from refractal import RefractalError, Start
from refractal_mujoco.environments.adapter import wrap_environment

PUCK = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0"/>
  <worldbody>
    <body name="puck"><freejoint name="free"/><geom size=".05"/></body>
    <body name="goal" mocap="true" pos="0 1 0"/>
  </worldbody>
  <actuator><motor joint="free" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


class Glide(MujocoEnv):
    """A puck that coasts at 2 m/s. It observes `xpos`, the frame before, the goal and noise."""

    def __init__(self, path):
        super().__init__(str(path), 1, gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64))

    def _get_obs(self):
        self.frames.append(self.data.body("puck").xpos[0])
        noise = self.np_random.normal() * self.data.time
        return np.array([*self.frames[:-3:-1], self.data.body("goal").xpos[1], noise])

    def reset_model(self):
        self.frames = [0.0]
        self.set_state(self.init_qpos, np.array([2.0, 0, 0, 0, 0, 0]))
        return self._get_obs()

    def step(self, action):
        self.do_simulation(action, 1)
        return self._get_obs(), 0.0, False, False, {}


def started(provider, ref, params, steps):
    world = wrap_environment(provider, ref, params)
    world.reset(Start(params={"seed": 0}))
    for _ in range(steps):
        world.step(np.full(world.action_spec.size, 0.3 * bool(ref)), True)
    return world


def shift(world, body, delta):
    pose = np.array(world.get_body_pose(body))
    pose[:3] += delta
    world.set_body_pose(body, pose.tolist())
    assert world.get_body_pose(body) == pytest.approx(pose, abs=1e-12)


@pytest.fixture
def glide(tmp_path):
    (tmp_path / "puck.xml").write_text(PUCK)
    return lambda steps: started(Glide, {}, {"path": tmp_path / "puck.xml"}, steps)


def test_a_coasting_puck_is_displaced_from_where_it_is(glide):
    world = glide(5)
    assert world.get_body_pose("puck")[0] == world.data.qpos[0] == pytest.approx(0.1)
    shift(world, "puck", [0.01, 0, 0])
    for _ in range(5):
        world.step(np.zeros(1), True)
    assert world.get_body_pose("puck")[0] == world.data.qpos[0] == pytest.approx(0.21)


def test_a_move_changes_neither_the_frame_before_nor_the_noise(glide):
    world, twin = glide(5), glide(5)
    shift(world, "puck", [0.01, 0, 0])
    shift(world, "goal", [0, 0.5, 0])
    for expected in ([0.01, 0, 0.5, 0], [0.01, 0.01, 0.5, 0]):
        assert world.observe()["states"] - twin.observe()["states"] == pytest.approx(expected)
        world.step(np.zeros(1), True), twin.step(np.zeros(1), True)


@pytest.mark.parametrize("name", ["Ant-v5", "Humanoid-v5", "HalfCheetah-v5"])
def test_a_runner_on_a_flat_floor_neither_sees_nor_is_paid_for_a_move_along_it(name):
    world, twin = (started(gymnasium.make, {"id": name}, {}, 5) for _ in range(2))
    shift(world, "torso", [0.05, 0, 0])
    assert world.data.qpos[0] - twin.data.qpos[0] == pytest.approx(0.05)
    assert world.observe()["states"].tolist() == twin.observe()["states"].tolist()
    for each in (world, twin):
        each.step(np.zeros(each.action_spec.size), True)
    assert world.episode_return == pytest.approx(twin.episode_return, abs=1e-9)


def test_reading_poses_and_a_refused_move_leave_a_humanoid_as_in_a_plain_loop():
    world, env = (
        started(gymnasium.make, {"id": "Humanoid-v5"}, {}, 0),
        gymnasium.make("Humanoid-v5"),
    )
    env.reset(seed=0)
    total = 0.0
    for move in np.random.default_rng(0).uniform(-0.4, 0.4, (10, 17)):
        world.step(move, True)
        assert world.get_body_pose("torso")[:3] == world.data.qpos[:3].tolist()
        with pytest.raises(RefractalError, match="quaternion"):
            world.set_body_pose("torso", [0, 0, 0, 2, 0, 0, 0])
        observation, reward, *_ = env.step(move.astype(np.float32))
        total += float(reward)
        assert world.observe()["states"].tolist() == observation.tolist()
    assert world.episode_return == total
