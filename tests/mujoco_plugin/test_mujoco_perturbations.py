"""World effects on MuJoCo, through the real loop, against physics worked out by hand."""

import copy

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mujoco_episodes import Holder, at, play, play_all

from refractal import ActionSpec, Adapter, RefractalError, Start
from refractal_mujoco import MujocoAdapter, MujocoPrimitives
from refractal_mujoco.edits.snapshot import Snapshot

WORLD = """
<mujoco>
  <option gravity="0 0 -10" timestep="0.002" cone="elliptic"/>
  <default><geom size=".1" contype="0" conaffinity="0"/></default>
  <worldbody>
    <light name="lamp"/>
    <light name="dark" active="false"/>
    <camera name="top" pos="0 0 5"/>
    <camera name="chaser" pos="0 -5 0" mode="targetbody" target="ball"/>
    <geom name="floor" type="plane" size="9 9 1" friction=".5" contype="1" conaffinity="1"/>
    <body name="load" pos="0 0 1">
      <joint name="hoist" type="slide" axis="0 0 1" range="-50 .5"/>
      <geom mass="2"/>
      <body name="hook"/>
    </body>
    <body name="ball" pos="1 0 1" euler="10 20 30">
      <freejoint/>
      <geom mass=".5"/>
      <site name="eye"/>
    </body>
    <body name="sled" pos="0 3 .02">
      <freejoint/>
      <geom type="box" size=".3 .3 .02" mass="1" friction=".5" contype="1"/>
      <geom type="box" size=".01 .01 .01" pos="0 0 .1" mass="0" friction=".8" contype="1"/>
    </body>
    <body name="soap" pos="0 -3 .1">
      <freejoint/>
      <geom type="box" size=".1 .1 .1" friction=".1" contype="1"/>
    </body>
    <body name="door" pos="2 0 1"><joint name="hinge"/><geom/></body>
    <body name="post" pos="3 0 1"><geom/></body>
    <body name="flag" pos="4 0 1" mocap="true"><geom/></body>
  </worldbody>
  <actuator>
    <position name="winch" joint="hoist" kp="20000" kv="200" forcerange="-10 40"/>
    <motor name="opener" joint="hinge"/>
  </actuator>
  <sensor><framepos objtype="site" objname="eye"/></sensor>
</mujoco>
"""
STEP_SEC = 0.02


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("world") / "world.xml"
    path.write_text(WORLD)
    return path


@pytest.fixture
def world(path):
    adapter = MujocoAdapter(path)
    adapter.reset(Start())
    return adapter


def velocity(world, body):
    address = world.model.body(body).dofadr[0]
    return world.data.qvel[address : address + world.model.body(body).dofnum[0]]


def model_edits(world, edit):
    snapshot = Snapshot(world.model)
    edit()
    return set(snapshot.edited())


# The load weighs 20 N, and the winch has 40.
@pytest.mark.parametrize(
    ("effect", "target", "factor", "acceleration"),
    [
        ("scale_actuator", "winch", 0.55, 0),
        ("scale_actuator", "winch", 0.45, (18 - 20) / 2),
        ("scale_actuator", "winch", 0, -10),
        ("scale_mass", "load", 1.8, 0),
        ("scale_mass", "load", 2.5, (40 - 50) / 5),
    ],
)
def test_a_load_is_held_only_by_more_force_than_its_weight(
    world, effect, target, factor, acceleration
):
    policy = Holder(lambda _: velocity(world, "load")[0])
    play(world, at(10, effect, target, factor=factor), steps=41, policy=policy)
    gained = policy.notes[40] - policy.notes[30]
    assert gained / (10 * STEP_SEC) == pytest.approx(acceleration, abs=1e-3)


def test_an_upward_force_of_mg_cancels_a_fall_until_it_ends(world):
    policy = Holder(lambda _: (world.get_body_pose("ball")[2], velocity(world, "ball")[2]))
    play(world, at(0, "apply_force", "ball", until=4, wrench=[0, 0, 5]), policy=policy)
    assert policy.notes[4] == pytest.approx((1, 0), abs=1e-12)
    assert policy.notes[9][1] == pytest.approx(-10 * 5 * STEP_SEC)


@pytest.mark.parametrize("factor", [1, 4])
def test_a_torque_spins_a_ball_by_its_inertia_which_follows_its_mass(world, factor):
    heavier = [at(0, "scale_mass", "ball", factor=factor)] * (factor != 1)
    play(world, *heavier, at(0, "apply_force", "ball", wrench=[0, 0, 0, 0, 0, 0.01]))
    inertia = 0.4 * 0.5 * factor * 0.1**2
    assert np.linalg.norm(velocity(world, "ball")[3:]) == pytest.approx(0.01 / inertia * 0.2)


@pytest.mark.parametrize(
    ("factor", "until", "friction"), [(0.2, None, 0.1), (1.5, None, 0.75), (0.2, 5, 0.5)]
)
def test_a_pushed_sled_is_braked_by_mu_m_g(world, factor, until, friction):
    # The floor's 0.5 would mask any lower value, were the sled not ranked above it.
    slide = at(0, "scale_friction", "sled", until, factor=factor)
    outcome = play(world, slide, at(10, "apply_force", "sled", wrench=[9, 0, 0]), steps=60)
    assert outcome.receipts[0]["after"] == pytest.approx([0.5 * factor, 0.8 * factor])
    assert velocity(world, "sled")[0] == pytest.approx(9 - friction * 10, abs=0.15)


def test_a_factor_acts_on_the_friction_that_the_contacts_had(world):
    # The soap's own 0.1 is masked by the floor's 0.5.
    slide = at(0, "scale_friction", "soap", factor=0.4)
    outcome = play(world, slide, at(10, "apply_force", "soap", wrench=[24, 0, 0]), steps=60)
    assert (outcome.receipts[0]["before"], outcome.receipts[0]["after"]) == ([0.5], [0.2])
    assert velocity(world, "soap")[0] == pytest.approx(24 / 8 - 0.2 * 10, abs=0.05)


@pytest.mark.parametrize(
    ("body", "delta"), [("ball", [1, 2, 3]), ("flag", [0, 1, 0]), ("load", [0, 0, -0.25])]
)
def test_a_displacement_moves_one_body_and_keeps_turn_speed_and_model(world, body, delta):
    world.step(np.zeros(2), True)
    expected, qvel = world.data.xpos.copy(), world.data.qvel.copy()
    expected[[world.model.body(name).id for name in (body, "hook")[: 1 + (body == "load")]]] += (
        delta
    )
    pose = world.get_body_pose(body)
    assert not model_edits(world, lambda: world.set_body_pose(body, np.add(pose[:3], delta)))
    assert world.data.xpos == pytest.approx(expected)
    assert world.get_body_pose(body)[3:] == pytest.approx(pose[3:])
    assert world.data.qvel.tolist() == qvel.tolist()
    assert world.data.sensordata == pytest.approx(world.get_body_pose("ball")[:3])


@pytest.mark.parametrize(
    ("call", "arguments", "words"),
    [
        ("set_body_pose", ("post", [0, 0, 0]), "has no joint"),
        ("set_body_pose", ("door", [0, 0, 0]), "no free or slide joint"),
        ("set_body_pose", ("load", [1, 0, 1]), "only along its slide joints"),
        ("set_body_pose", ("load", [0, 0, 2]), "joint hoist would leave its range"),
        ("set_body_pose", ("ball", [0, 0, 0, 2, 0, 0, 0]), "length is 2"),
        ("apply_force", ("ball", [1]), "6 finite numbers"),
        ("apply_force", ("bal", [0] * 6), "did you mean ball"),
        ("set_body_mass", ("post", 1), "no joint moves"),
        ("set_friction", ("sled", [1]), "2 finite numbers"),
        ("set_camera_pose", ("chaser", [0, 0, 1]), "follows a body"),
        ("set_light_intensity", ("dark", 1), "off or black"),
        ("alternative", ("state", "quat_xyz"), "did you mean quat_xyzw"),
    ],
)
def test_a_write_that_would_mislead_is_refused_and_leaves_no_trace(world, call, arguments, words):
    state, snapshot = world.state(), Snapshot(world.model)
    with pytest.raises(RefractalError, match=words):
        getattr(world, call)(*arguments)
    assert (world.state().tolist(), snapshot.edited()) == (state.tolist(), [])


def test_the_limit_follows_mujoco_s_flag_and_both_ends_scale(world):
    world.scale_actuator("winch", 0.5)
    assert world.model.actuator("winch").forcerange.tolist() == [-5, 20]
    world.scale_actuator("winch", 0)
    assert (world.get_actuator_limit("winch"), world.get_actuator_limit("opener")) == (0, None)


EVERY_EFFECT = [
    at(1, "scale_actuator", "winch", factor=0.3),
    at(2, "scale_mass", "ball", factor=3),
    at(0, "scale_friction", "sled", factor=0.3),
    at(1, "apply_force", "sled", wrench=[9, 0, 0]),
    at(2, "displace_body", "flag", delta=[0, 0, 1]),
    at(2, "displace_body", "ball", delta=[0, 0, 1]),
    at(1, "move_camera", "top", delta=[0, 1, 0], rotate=[0.1, 0, 0]),
    at(0, "scale_light", "lamp", factor=0.3),
]


@pytest.mark.parametrize("perturbation", EVERY_EFFECT, ids=lambda p: f"{p.type}-{p.target}")
def test_what_an_effect_does_not_touch_moves_as_it_would_have(world, perturbation):
    touched = {"winch": "load"}.get(perturbation.target, perturbation.target)
    others = sorted({"load", "ball", "sled", "soap", "door", "flag"} - {touched})
    play(world)
    plain = np.array([world.get_body_pose(name) for name in others])
    play(world, perturbation)
    assert np.array([world.get_body_pose(name) for name in others]) == pytest.approx(
        plain, abs=1e-7
    )


def test_a_new_mass_leaves_the_data_alone(world):
    world.step(np.ones(2), True)
    before = copy.copy(world.data)
    world.set_body_mass("ball", 3)
    for field in ("qpos", "qvel", "ctrl", "qacc_warmstart", "sensordata", "xpos", "ncon", "time"):
        np.testing.assert_equal(getattr(world.data, field), getattr(before, field))


class Replacing(MujocoPrimitives, Adapter):
    """Like a benchmark whose reset makes a new simulator."""

    action_spec = ActionSpec(2)

    def __init__(self, path):
        self.path = path

    def reset(self, start):
        self.model = mujoco.MjModel.from_xml_path(str(self.path))
        self.data = mujoco.MjData(self.model)
        mujoco.mj_forward(self.model, self.data)

    def observe(self):
        return {"states": self.state(), "images": {}}

    def step(self, action, observe):
        mujoco.mj_step(self.model, self.data, 10)

    def state(self):
        return self.data.qpos.copy()


@pytest.mark.parametrize("cls", [MujocoAdapter, Replacing])
def test_the_second_episode_is_restored_and_then_perturbed(path, cls):
    world = cls(path)
    policy = Holder(lambda _: world.model.actuator("winch").forcerange[1])
    first, second = play_all([world], [EVERY_EFFECT] * 2, steps=3, policy=policy)
    assert policy.notes == [40, 12, 12] * 2
    assert {receipt["status"] for receipt in second.receipts} == {"fired"}
    assert first.receipts == second.receipts
    assert first.final_state.tobytes() == second.final_state.tobytes()


def test_after_100_perturbed_episodes_a_plain_one_is_bit_identical_to_a_fresh_one(world, path):
    snapshot = Snapshot(world.model)
    outcomes = play_all([world], [EVERY_EFFECT[i % 3 :] for i in range(100)], steps=3)
    assert {outcome.ending.cause for outcome in outcomes} == {"timeout"}
    assert play(world).final_state.tobytes() == play(MujocoAdapter(path)).final_state.tobytes()
    assert snapshot.edited() == []


def test_a_perturbed_lane_leaves_its_neighbours_alone(world, path):
    lists = [[], EVERY_EFFECT, [], EVERY_EFFECT[:1], [], []]
    wide = play_all([MujocoAdapter(path) for _ in range(3)], lists)
    alone = [play(world, *each) for each in lists]
    assert [o.final_state.tobytes() for o in wide] == [o.final_state.tobytes() for o in alone]


FACTORS = st.fixed_dictionaries({"factor": st.floats(0.2, 0.99) | st.floats(1.01, 3)})
VECTORS = st.lists(st.floats(0.01, 1), min_size=3, max_size=3)
CHANGES = st.one_of(
    st.tuples(st.just(("scale_actuator", "winch")), FACTORS),
    st.tuples(st.sampled_from([("scale_mass", "ball"), ("scale_mass", "load")]), FACTORS),
    st.tuples(st.sampled_from([("scale_friction", "sled"), ("scale_light", "lamp")]), FACTORS),
    st.tuples(st.just(("apply_force", "ball")), st.fixed_dictionaries({"wrench": VECTORS})),
    st.tuples(st.just(("move_camera", "top")), st.fixed_dictionaries({"rotate": VECTORS})),
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3), CHANGES), min_size=3, max_size=9))
def test_every_value_is_back_once_all_windows_have_ended(path, windows):
    world = MujocoAdapter(path)
    snapshot = Snapshot(world.model)
    each = [at(step, *what, step + length, **args) for step, length, (what, args) in windows]
    outcome = play(world, *each, steps=7)
    assert {receipt["status"] for receipt in outcome.receipts} == {"fired"}
    # Only a camera that tracks reads this, and such a one is never moved.
    assert set(snapshot.edited()) <= {"cam_mat0"}
    assert not world.data.xfrc_applied.any()


def test_the_configured_state_variant_changes_no_byte_and_is_refused(world):
    same = at(0, "substitute_observation", kind="state", name="qpos_qvel")
    (outcome,) = play_all([world], [[same]])
    assert outcome.ending.cause == "refused"
    assert (outcome.receipts[0]["steps_applied"], outcome.receipts[0]["steps_changed"]) == (10, 0)


def test_state_variants_change_only_what_they_name(world):
    world.step(np.zeros(2), True)
    states, nq = world.observe()["states"], world.model.nq
    quats = np.add.outer([4, 11, 18], range(4))
    expected = {name: states.copy() for name in ("zero_velocity", "quat_xyzw", "quat_negated")}
    expected["zero_velocity"][nq:] = 0
    expected["quat_xyzw"][quats] = states[quats[:, [1, 2, 3, 0]]]
    expected["quat_negated"][quats] *= -1
    np.testing.assert_equal({name: world.alternative("state", name) for name in expected}, expected)


def test_a_subclass_with_its_own_observation_inherits_no_alternatives(path):
    class Metric(MujocoAdapter):
        def observe(self):
            return {"states": super().observe()["states"] * 1000, "images": {}}

    assert Metric(path).scene_capabilities(None)["alternatives"] == {}


def test_capabilities_say_what_each_thing_can_take(path):
    found = MujocoAdapter(path, cameras=["chaser"]).scene_capabilities(None)

    def having(section, fact):
        return {name for name, facts in found[section].items() if facts[fact]}

    assert found["actuators"]["winch"] == {"force_limited": True, "forcerange": [-10, 40]}
    assert having("actuators", "force_limited") == {"winch", "hoist", "#0"}
    assert having("bodies", "movable") == {"load", "ball", "sled", "soap", "flag"}
    assert having("bodies", "dynamic") == {"load", "hook", "ball", "sled", "soap", "door"}
    assert having("bodies", "dynamic") - having("bodies", "has_mass") == {"hook"}
    assert having("bodies", "friction") == {"world", "sled", "soap"}
    assert having("geoms", "friction") == {"floor"}
    assert (having("cameras", "rendered"), having("cameras", "movable")) == ({"chaser"}, {"top"})
    assert having("lights", "lit") == {"lamp", "headlight"}
    assert found["alternatives"]["camera"] == ["top", "chaser"]


def test_a_step_lasts_step_sec(world):
    world.step(np.zeros(2), False)
    assert world.data.time == pytest.approx(world.step_sec) == STEP_SEC


SERVOS = """
<mujoco>
  <option gravity="0 0 0"/>
  <worldbody>{bodies}</worldbody>
  <actuator>
    <position joint="j0" kp="50" gear="2"/>
    <general joint="j1" gainprm=".5" biastype="affine" biasprm="0 -100 -10"/>
    <motor joint="j2"/>
    <velocity joint="j3"/>
    <intvelocity joint="j4" actrange="-1 1"/>
  </actuator>
</mujoco>
"""


class Ones:
    def act(self, observation, episode):
        return np.ones(5)


def test_a_delayed_robot_stays_where_it_started_until_its_first_action_arrives(tmp_path):
    body = '<body pos="{0} 0 0"><joint name="j{0}" type="slide"/><geom size=".1"/></body>'
    (path := tmp_path / "servos.xml").write_text(
        SERVOS.format(bodies="".join(map(body.format, range(5))))
    )

    class Raised(MujocoAdapter):
        def customize(self, params, rng):
            self.data.qpos[:] = self.data.act[:] = 0.3

    late = at(0, "delay_action", steps=3)
    outcome = play(Raised(path), late, steps=4, policy=Ones())
    assert outcome.actions[:3] == pytest.approx(
        np.tile([0.3 * 2, 0.3 * 100 / 0.5, 0, 0, 0], (3, 1))
    )
    assert outcome.actions[3].tolist() == [1] * 5
    assert play(Raised(path), late, steps=3, policy=Ones()).final_state[:5] == pytest.approx(0.3)


def test_a_delay_is_refused_where_no_action_is_known_to_be_rest(world):
    world.resting_action = lambda: [0.5, np.nan]
    lists = [[at(0, "delay_action", target, steps=2)] for target in ("winch", "opener")]
    known, unknown = play_all([world], lists)
    assert (known.ending.cause, unknown.ending.cause) == ("timeout", "refused")
    assert "give at_step: 2 or more" in unknown.ending.detail
