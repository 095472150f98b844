"""An edit in `customize` gives the episode of a model file with the same values written in."""

import mujoco
import numpy as np
import pytest

from refractal import RefractalError, Start
from refractal_mujoco import MujocoAdapter, editing

WORLD = """
<mujoco>
  <compiler angle="radian"/>
  <option tolerance="0" iterations="30">{sleep}</option>
  <asset>
    <hfield name="hill" nrow="2" ncol="2" elevation="0 1 1 1" size="{hill}"/>
    <mesh name="gem" vertex="0 0 0  .1 0 0  0 .1 0  0 0 .1"/>
    <mesh name="decal" vertex="0 0 0  .2 0 0  0 .1 0  0 0 .1" face="0 2 1 0 1 3 0 3 2 1 2 3"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 .1" pos="{floor}"/>
    <geom name="hill" type="hfield" hfield="hill" pos="2 0 0"/>
    <geom name="gem" type="mesh" mesh="gem" pos="-3 0 0"/>
    <geom name="decal" type="mesh" mesh="decal" pos="-4 0 0" contype="0" conaffinity="0"/>
    <site name="hook" pos="{hook}"/>
    <body name="shelf" pos="{shelf}" quat="{tilt}">
      <inertial pos="{shelf_centre}" mass="1" diaginertia="1 1 1"/>
      <geom name="board" type="{shape}" size="{board}" pos="{board_pos}" quat="{board_quat}"
        margin="{margin}"/>
      <geom name="knob" size=".01" pos="-.3 0 0"/>
      <geom name="net" type="box" size=".3 .3 .01" pos="0 0 -.1" contype="{net}" conaffinity="0"/>
    </body>
    <body name="ball" pos="{ball}" gravcomp="{gravcomp}">
      <freejoint/><geom name="ball" size=".03"/>
    </body>
    <body name="pebble" pos="2.2 0 .2" gravcomp="1e-12"><freejoint/><geom size=".03"/></body>
    <body name="brick" pos="-1 0 .06">
      <freejoint/><body/>
      <inertial pos="{centre}" quat="{axes}" mass="{mass}" diaginertia="{inertia}"/>
      <geom name="brick" size="{brick}"/><geom size=".03" pos=".1 0 0"/>
    </body>
    <body name="arm" pos="{arm}">
      <joint name="swing" axis="{axis}" pos="{pivot}" ref="{ref}" armature="{armature}"
        range="{range}" frictionloss=".01"/>
      <inertial pos="{arm_centre}" mass="1" diaginertia=".01 .01 .01"/>
      <site name="tip" pos="{tip}"/>
    </body>
    <body name="cart" pos="0 -1 .04">
      <joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
      <inertial pos="{cart_centre}" mass="1" diaginertia=".01 .01 .01"/><geom size=".03"/>
    </body>
    <body name="hand" mocap="true" pos="{hand}"/>
    <body name="held" pos="0 2 .9"><freejoint name="held"/><geom size=".03"/></body>
  </worldbody>
  <tendon>
    <spatial name="cord" stiffness="5"><site site="hook"/><site site="tip"/></spatial>
  </tendon>
  <equality><weld name="grip" body1="hand" body2="held" active="{grip}"/></equality>
  <actuator>
    <motor name="motor" joint="swing" gear="{gear}" forcerange="{force}"/>
    <motor name="keeps_it_awake" joint="held" gear="0"/>
  </actuator>
  <keyframe><key name="moving" time="1"/></keyframe>
</mujoco>
"""
# For each blank: its place in the compiled model, its value, and the range of an edit.
BLANKS = {
    "hill": ("hfield.hill.size", [0.1, 0.1, 0.05, 0.1], [0.3, 0.3, 0.1, 0.1], [1, 1, 0.15, 0.2]),
    "floor": ("geom.floor.pos", [0, 0, 0], [0, 0, -0.02], [0, 0, 0.01]),
    "hook": ("site.hook.pos", [0, 1, 2], [0, 1, 1.5], [0.5, 1, 2]),
    "shelf": ("body.shelf.pos", [0, 0, 0.5], [0.1, 0, 0.4], [0.2, 0, 0.5]),
    "tilt": ("body.shelf.quat", [1, 0, 0, 0], [1, -0.1, -0.1, -1], [2, 0.1, 0.1, 1]),
    "shelf_centre": ("body.shelf.ipos", [0, 0, 0], -0.5, 0.5),
    "board": ("geom.board.size", [0.02, 0.02, 0.02], [0.2, 0.05, 0.02], [0.3, 0.1, 0.05]),
    "board_pos": ("geom.board.pos", [0, 0, 0], [0.13, -0.01, -0.05], [0.17, 0.01, 0]),
    "board_quat": ("geom.board.quat", [1, 0, 0, 0], [1, -0.2, -0.2, -1], [2, 0.2, 0.2, 1]),
    "margin": ("geom.board.margin", [0], 0.05, 0.15),
    "net": ("geom.net.contype", [0], 1, 1),
    "ball": ("body.ball.pos", [0.15, 0, 0.7], [0, 0, 0.65], [0.1, 0.01, 0.7]),
    "gravcomp": ("body.ball.gravcomp", [0], 0.1, 0.3),
    "centre": ("body.brick.ipos", [0, 0, 0], -0.05, 0.05),
    "axes": ("body.brick.iquat", [1, 0, 0, 0], -1, 1),
    "mass": ("body.brick.mass", [1], 0.5, 5),
    "inertia": ("body.brick.inertia", [0.01, 0.015, 0.02], 0.01, 0.02),
    "brick": ("geom.brick.size", [0.03, 0, 0], [0.04, 0, 0], [0.06, 0, 0]),
    "arm": ("body.arm.pos", [0, 1, 1], 0.5, 1),
    "axis": ("joint.swing.axis", [0, 1, 0], -1, 1),
    "pivot": ("joint.swing.pos", [0, 0, 0], -0.1, 0.1),
    "ref": ("joint.swing.qpos0", [0], -0.05, 0.05),
    "armature": ("joint.swing.armature", [0], 0.01, 0.1),
    "range": ("joint.swing.range", [0, 0], [-0.2, 0.1], [-0.1, 0.2]),
    "arm_centre": ("body.arm.ipos", [0, 0, 0], -0.1, 0.1),
    "tip": ("site.tip.pos", [0, 0, 0], -0.2, 0.2),
    "cart_centre": ("body.cart.ipos", [0, 0, 0], -0.1, 0.1),
    "hand": ("body.hand.pos", [0, 2, 1], [-0.1, 2, 1], [0.1, 2.1, 1.1]),
    "grip": ("eq.grip.active0", [1], 0, 0),
    "gear": ("actuator.motor.gear", [1, 0, 0, 0, 0, 0], 0, [3, 0, 0, 0, 0, 0]),
    "force": ("actuator.motor.forcerange", [0, 0], [-0.2, 0.05], [-0.1, 0.1]),
}
SHAPES = ("box", "sphere", "capsule", "cylinder", "ellipsoid")
CAN_SLEEP = hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP")


def xml(shape="box", sleep=False, **values):
    values = {name: value for name, (_, value, *_) in BLANKS.items()} | values
    words = {name: " ".join(f"{x:.17g}" for x in value) for name, value in values.items()}
    words["grip"] = "true" if values["grip"][0] else "false"
    return WORLD.format(shape=shape, sleep='<flag sleep="enable"/>' * sleep, **words)


class Edited(MujocoAdapter):
    def customize(self, params, rng):
        params.pop("edit", lambda world: None)(self)


def opened(folder, text, **arguments):
    (folder / "world.xml").write_text(text)
    return Edited(folder / "world.xml", **arguments)


def written(world, values, shape=None):
    for name, value in values.items():
        kind, element, field = BLANKS[name][0].split(".")
        view = getattr(world.model, kind)(element)
        if hasattr(view, field):
            getattr(view, field)[:] = value
        else:
            getattr(world.model, f"{kind}_{field}")[view.id, None] = value
    if shape:
        world.model.geom("board").type = int(getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}"))


def path_of(world):
    states = []
    for _ in range(15):
        assert world.step(np.full(2, 0.3), False) is None
        states.append(world.state())
    return np.array(states)


def plain_path(text, key=False):
    model = mujoco.MjModel.from_xml_string(text)
    data, states = mujoco.MjData(model), []
    if key:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    data.ctrl = 0.3
    for _ in range(15):
        mujoco.mj_step(model, data, 10)
        states.append([*data.qpos, *data.qvel, *data.mocap_pos[0], *data.mocap_quat[0]])
    return np.array(states)


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_give_the_episode_of_the_same_values_in_the_file(tmp_path, seed):
    rng, sleep, key = np.random.default_rng(seed), CAN_SLEEP and seed % 2 == 1, seed > 1
    world = opened(tmp_path, xml(sleep=sleep), keyframe="moving" if key else None)
    alone = [[name] for name in list(BLANKS)[seed::4]]
    for names in [*alone, *(rng.choice(list(BLANKS), 10, False) for _ in range(8)), []]:
        values = {n: rng.uniform(*BLANKS[n][2:], len(BLANKS[n][1])) for n in map(str, names)}
        shape = rng.choice(SHAPES) if "board" in values else "box"
        world.reset(Start(params={"edit": lambda w, v=values, s=shape: written(w, v, s)}))
        compiled = mujoco.MjModel.from_xml_string(text := xml(shape, sleep, **values))
        for field in ("geom_size", "geom_rbound", "geom_aabb", "body_invweight0", "actuator_acc0"):
            assert getattr(world.model, field) == pytest.approx(getattr(compiled, field)), field
        # A contact with an ellipsoid is found by a search, which can magnify a rounding error.
        if shape != "ellipsoid":
            np.testing.assert_allclose(path_of(world), plain_path(text, key), atol=1e-7)


def test_a_ball_comes_to_rest_on_a_widened_shelf(tmp_path):
    world = opened(tmp_path, xml(), substeps=500)
    world.reset(Start(params={"edit": lambda w: written(w, {"board": [0.25, 0.25, 0.02]})}))
    world.step(np.zeros(2), False)
    assert world.get_body_pose("ball")[2] == pytest.approx(0.5 + 0.02 + 0.03, abs=1e-3)


def test_what_is_written_on_purpose_stays(tmp_path):
    def edit(world):
        written(world, {"mass": 3, "ball": [1, 2, 3], "hook": [0, 1, 3]})
        world.model.body("brick").invweight0[0] = 7
        world.model.tendon_lengthspring[0] = 0.25
        world.model.eq_data[0, 3:6] = 0, 0, -0.5
        world.data.qpos[0] = 5

    world = opened(tmp_path, xml())
    world.reset(Start(params={"edit": edit}))
    model = world.model
    assert (model.body("brick").invweight0[0], model.body("brick").subtreemass) == (7, 3)
    assert [*model.tendon_lengthspring[0], model.eq_data[0, 5]] == [0.25, 0.25, -0.5]
    assert world.get_body_pose("ball")[:3] == [5, 2, 3]


def test_constants_that_a_primitive_derived_on_the_way_are_derived_again(tmp_path):
    def edit(world):
        world.set_body_mass("arm", 2)
        written(world, {"armature": 0.48})

    world = opened(tmp_path, xml())
    world.reset(Start(params={"edit": edit}))
    assert world.model.joint("swing").invweight0 == pytest.approx(1 / (2 * 0.01 + 0.48))


@pytest.mark.parametrize(
    ("field", "row", "value", "message"),
    [
        ("body_ipos", 2, 0.01, "body_ipos of body ball .* put an empty <body/>"),
        ("body_parentid", 2, 1, "body_parentid .* how the model is laid out"),
        ("body_mass", 2, -1, "cannot be negative"),
        ("body_quat", 1, 0, "all zeros"),
        ("dof_damping", 0, np.nan, "dof_damping .* NaN"),
        ("geom_size", 1, 1, "geom hill .* edit hfield_size"),
        ("geom_size", 2, 1, "geom gem .* a mesh has no size"),
        ("geom_size", 4, 0, "geom board .* above 0"),
        ("geom_type", 4, 0, "geom_type of geom board"),
        ("geom_dataid", 2, 1, "geom_dataid of geom gem .* hull"),
        ("geom_contype", 3, 1, "geom decal .* has no hull"),
        ("mesh_vert", 0, 1, "mesh_vert of geom gem .* hull"),
        ("mesh_scale", 0, 2, "only the compiler applies it"),
        ("hfield_data", 0, 2, "from 0 to 1"),
        ("actuator_dyntype", 0, 1, "add or remove an activation"),
    ],
)
def test_an_edit_that_needs_the_compiler_is_refused_and_leaves_nothing(
    tmp_path, field, row, value, message
):
    def edit(world):
        getattr(world.model, field)[row] = value

    world = opened(tmp_path, xml())
    with pytest.raises(RefractalError, match=message):
        world.reset(Start(params={"edit": edit}))
    world.reset(Start())
    np.testing.assert_allclose(path_of(world), plain_path(xml()), atol=1e-9)


def test_a_mesh_that_is_only_drawn_may_be_edited(tmp_path):
    world = opened(tmp_path, xml())
    world.reset(Start(params={"edit": lambda w: w.model.mesh_vert[-1].fill(1)}))
    assert world.model.mesh_vert[-1].tolist() == [1, 1, 1]


def test_gravity_compensation_acts_or_is_refused_and_comes_back_after_being_removed(tmp_path):
    body = '<body gravcomp="{}"><freejoint/><geom size="1"/></body>'
    ball = f"<mujoco><worldbody>{body}</worldbody></mujoco>"
    world = opened(tmp_path, ball.format(1))
    for edit, speed in ((lambda w: w.model.body_gravcomp.fill(0), -0.1962), (id, 0)):
        world.reset(Start(params={"edit": edit}))
        world.step(np.zeros(0), False)
        assert world.data.qvel[2] == pytest.approx(speed)
    world = opened(tmp_path, ball.format(0))
    start = Start(params={"edit": lambda w: w.model.body_gravcomp[1:].fill(1)})
    if mujoco.mj_versionString().startswith("3.3."):
        with pytest.raises(RefractalError, match='gives a body gravcomp="1e-12"'):
            world.reset(start)
    else:
        world.reset(start)
        assert world.data.qacc[2] == pytest.approx(0)


def test_editing_in_mid_episode_keeps_the_state_and_takes_back_what_it_refuses(tmp_path):
    world = opened(tmp_path, xml(sleep=CAN_SLEEP), substeps=50)
    world.reset(Start())
    world.step(np.zeros(2), False)
    before = world.state().tolist()
    with editing(world.model, world.data):
        written(world, {"board": [0.25, 0.25, 0.02], "shelf": [0, 0, 0.4]})
    with pytest.raises(RefractalError, match="above 0"), editing(world.model, world.data):
        written(world, {"board": 0})
    assert world.state().tolist() == before
    for _ in range(10):
        world.step(np.zeros(2), False)
    assert world.get_body_pose("ball")[2] == pytest.approx(0.4 + 0.02 + 0.03, abs=1e-3)
