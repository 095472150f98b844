"""What a USD model may not be, and what of it is hashed."""

import re
from contextlib import closing

import numpy as np
import pytest

from refractal import Placement, RefractalError, Start
from refractal_isaac.adapter import IsaacAdapter

TABLE = 'def Cube "table" (prepend apiSchemas'
ACCELERATION = 'uniform token drive:linear:physics:type = "acceleration"\n'
SPEED_LIMIT = "float physxJoint:maxJointVelocity = 0.1\n"


def referring(target):
    return TABLE, TABLE.replace("(", f"(prepend references = @{target}@\n")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("metersPerUnit = 1", "metersPerUnit = 0.01"), "converts no units"),
        (('upAxis = "Z"', 'upAxis = "Y"'), "converts no units"),
        (('defaultPrim = "Scene"', ""), "names no defaultPrim"),
        (("def Camera", "def {"), "scoop.usda cannot be read"),
        (referring("gone.usda"), "refers to gone.usda, and there is no such file"),
        (referring("https://assets.invalid/a.usd"), "cannot be hashed"),
        (('(prepend apiSchemas = ["PhysicsArticulationRootAPI"])', ""), "no reset would put it"),
        (('PhysicsPrismaticJoint "along"', 'PhysicsJoint "along"'), "along has a drive, which"),
        (("float drive", ACCELERATION + "float drive", 1), "a drive of the type acceleration"),
        (("float drive", SPEED_LIMIT + "float drive", 1), "Newton would not enforce"),
        (("PhysicsFixedJoint", "PhysicsJoint"), "without a limit, which Newton would lock"),
    ],
)
def test_a_model_that_would_mislead_is_refused(starter, edit, message):
    model = starter() / "scoop.usda"
    model.write_text(model.read_text().replace(*edit))
    with pytest.raises(RefractalError, match=re.escape(message)):
        IsaacAdapter(model, placement=Placement())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cameras": ["tpo"]}, "did you mean top"),
        ({"substeps": 0}, "substeps must be a whole number"),
        ({"physics": "bullet"}, "newton or physx"),
        ({"physics": "physx"}, "need isaacsim, which is not installed"),
        ({"overrides": {"sim.gravty": [0, 0, 0]}}, "did you mean gravity"),
        ({"overrides": {"scene.num_envs": 9}}, "the plan decides that"),
        ({"overrides": {"decimation": 0}}, "decimation must be a whole number above 0"),
        ({"overrides": {"sim.dt": -1}}, "sim.dt must be seconds"),
        ({"overrides": {"sim.physics_material.static_friction": 0}}, "Newton does not read that"),
        ({"overrides": {"scene.puck.init_state.pos": [0, 0, 1]}}, "starts as its USD file has it"),
        ({"placement": Placement(device="cuda:63")}, "the plan puts it on cuda:63"),
    ],
)
def test_a_bad_argument_is_refused(starter, arguments, message):
    with pytest.raises(RefractalError, match=re.escape(message)):
        IsaacAdapter(starter() / "scoop.usda", **{"placement": Placement()} | arguments)


def test_a_missing_model_is_named(tmp_path):
    with pytest.raises(RefractalError, match=r"there is no file .*gone\.usda"):
        IsaacAdapter(tmp_path / "gone.usda", placement=Placement())


def test_the_gravity_of_the_model_is_used(starter):
    model = starter() / "scoop.usda"
    moon = 'def PhysicsScene "moon" {\n float physics:gravityMagnitude = 1.6\n}\n'
    model.write_text(model.read_text() + moon)
    with closing(IsaacAdapter(model, placement=Placement())) as worlds:
        worlds.reset_batch(lanes := np.arange(1), [Start(params={"puck.z": 1})])
        worlds.step_batch(np.zeros((1, 2)), lanes == 0, lanes == 0)
        assert worlds.state_batch(lanes)[0, 11:14] == pytest.approx([0, 0, -1.6 * 0.04])


def test_the_resting_action_holds_each_lane_where_it_started(starter):
    with closing(IsaacAdapter(starter() / "scoop.usda", placement=Placement(width=2))) as worlds:
        starts = [Start(params={"along.qpos": x}) for x in (-0.05, -0.1)]
        worlds.reset_batch(lanes := np.arange(2), starts)
        actions = np.array([worlds.lane(lane).resting_action() for lane in lanes])
        for _ in range(5):
            worlds.step_batch(actions, lanes >= 0, lanes >= 0)
        assert worlds.state_batch(lanes)[:, 0] == pytest.approx([-0.05, -0.1], abs=1e-3)


def test_dropped_contacts_are_an_error_in_their_own_lane(starter):
    small = {"placement": Placement(width=2), "overrides": {"sim.physics.solver_cfg.njmax": 1}}
    with closing(IsaacAdapter(starter() / "scoop.usda", **small)) as worlds:
        worlds.reset_batch(lanes := np.arange(2), [Start(params={"puck.z": 1}), Start()])
        errors = worlds.step_batch(np.zeros((2, 2)), lanes >= 0, lanes >= 0).errors
    assert list(errors) == [1]
    assert "raise njmax" in str(errors[1])


def test_a_model_as_windows_saves_it_plays_alike(starter):
    def play(model):
        with closing(IsaacAdapter(model, placement=Placement())) as worlds:
            worlds.reset_batch(lanes := np.arange(1), [Start()])
            worlds.step_batch(np.array([[0.3, 0.1]]), lanes == 0, lanes == 0)
            return worlds.state_batch(lanes)

    model = starter() / "scoop.usda"
    other = model.with_name("Écope 2.usda")
    other.write_bytes(model.read_bytes().replace(b"\n", b"\r\n"))
    assert np.array_equal(play(other), play(model))
