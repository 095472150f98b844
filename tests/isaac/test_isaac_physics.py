"""Friction, weight and limits act as worked out on paper, whatever else the model says."""

from contextlib import closing

import numpy as np
import pytest
from isaac_catalog import editing, evaluate

import refractal
from refractal import Placement, Start
from refractal_isaac.adapter import IsaacAdapter

LANES = np.arange(2)
ALL = LANES >= 0
G, STEP_SEC = 9.81, 0.04
MASS = "float physics:mass = 0.3\n"
TABLE = "double3 xformOp:translate = (0.1, 0, -0.05)\n"


def opened(starter, *edits, **arguments):
    model = starter() / "scoop.usda"
    for edit in edits:
        model.write_text(model.read_text().replace(*edit, 1))
    return closing(IsaacAdapter(model, placement=Placement(width=2), **arguments))


def step(worlds, count=1, action=(0, 0)):
    for _ in range(count):
        worlds.step_batch(np.tile(action, (2, 1)), ALL, ALL)
    return worlds.scene["puck"].data.root_com_vel_w.torch.numpy().copy()


def frictions_felt(worlds, write):
    """A sliding puck slows by its friction times g."""
    worlds.reset_batch(LANES, [Start()] * 2)
    speed = worlds.scene["puck"].data.root_com_vel_w.torch * 0
    speed[:, 0] = 1.5
    worlds.scene["puck"].write_root_velocity_to_sim_index(root_velocity=speed)
    write(worlds.lane(1))
    end = step(worlds, 5)
    # MuJoCo's sliding contacts hop, so the table has borne the weight less what is falling.
    return (1.5 - end[:, 0]) / (G * 5 * STEP_SEC + end[:, 2])


def overlap(lane):
    lane.scale_friction(["table"], 0.5)
    undo = lane.scale_friction(["puck"], 0.1)
    assert lane.get_friction("puck") == pytest.approx([0.025, 0.1])
    undo()


@pytest.mark.parametrize("by_mujoco", [True, False], ids=["mujoco", "newton"])
def test_contacts_use_the_friction_that_was_asked_for(starter, by_mujoco):
    overrides = {"sim.physics.solver_cfg.use_mujoco_contacts": by_mujoco}
    writes = [
        (lambda lane: lane.scale_friction(["table"], 0.2), 0.1),
        (lambda lane: None, 0.5),
        (lambda lane: lane.scale_friction(["table", "puck"], 0.4), 0.2),
        (lambda lane: lane.set_friction("puck", [0.3, 1]), 0.3),
        (lambda lane: lane.scale_friction(["scoop"], 0.1), 0.5),
        (lambda lane: lane.scale_friction(["table"], 0), 0),
        (lambda lane: lane.scale_friction(["table"], 1e-4), 0),
        (overlap, 0.25),
    ]
    with opened(starter, overrides=overrides) as worlds:
        # Against the felt of the table, and against the scoop, which has the default.
        assert worlds.lane(1).get_friction("puck") == [0.5, 1]
        for write, friction in writes:
            assert frictions_felt(worlds, write) == pytest.approx([0.5, friction], abs=0.01)


def test_a_factor_acts_on_the_friction_that_a_priority_dictates(starter):
    rougher = (
        "    rel material:binding:physics = </Scene/felt>\n            color3f",
        "    color3f",
    )
    with opened(starter, rougher, (TABLE, TABLE + "int mjc:priority = 1\n")) as worlds:
        assert worlds.lane(1).get_friction("puck") == [0.5, 1]
        felt = frictions_felt(worlds, lambda lane: lane.scale_friction(["puck"], 0.5))
        assert felt == pytest.approx([0.5, 0.25], abs=0.01)


def test_added_mass_is_not_compensated(starter):
    with opened(starter, (MASS, MASS + "float mjc:gravcomp = 1\n")) as worlds:
        for params, mass in (({}, 0.9), ({}, None), ({"puck.mass": 0.6}, None), ({}, None)):
            worlds.reset_batch(LANES, [Start(params={"puck.z": 1} | own) for own in ({}, params)])
            if mass:
                worlds.lane(1).set_body_mass("puck", mass)
            total = mass or params.get("puck.mass", 0.3)
            falling = (total - 0.3) / total * G * STEP_SEC
            assert -step(worlds)[:, 2] == pytest.approx([0, falling], abs=1e-4)


def test_newton_gives_weight_to_a_body_whose_gravity_physx_would_disable(starter):
    with opened(starter, (MASS, MASS + "bool physxRigidBody:disableGravity = 1\n")) as worlds:
        worlds.reset_batch(LANES, [Start(params={"puck.z": 1})] * 2)
        worlds.lane(1).set_body_mass("puck", 0.9)
        assert -step(worlds)[:, 2] == pytest.approx([G * STEP_SEC] * 2, abs=1e-4)


SERVO = """
        def MjcActuator "servo"
        {
            rel mjc:target = </Scene/gantry/across>
            uniform token mjc:biasType = "affine"
            uniform double[] mjc:gainPrm = [400, 0, 0, 0, 0, 0, 0, 0, 0, 0]
            uniform double[] mjc:biasPrm = [0, -400, 0, 0, 0, 0, 0, 0, 0, 0]
            uniform double mjc:forceRange:min = -3
            uniform double mjc:forceRange:max = 3
        }
"""


def test_a_converted_models_own_force_range_is_the_limit_that_is_scaled(starter):
    mount = '        def PhysicsFixedJoint "mount"'
    undamped = ("damping = 20", "damping = 0")
    with opened(starter, (mount, SERVO + mount), undamped, undamped) as worlds:
        for factor in (0.5, 1):
            worlds.reset_batch(LANES, [Start(params={"puck.z": 1})] * 2)
            assert worlds.lane(1).get_actuator_limit("across") == 3
            worlds.lane(1).scale_actuator("across", factor)
            step(worlds, action=(0, 0.2))
            speeds = worlds.scene["gantry"].data.joint_vel.torch[:, 1].tolist()
            assert speeds == pytest.approx(np.array([3, 3 * factor]) / 0.3 * STEP_SEC, abs=1e-3)


def test_a_catalog_makes_the_table_slippery_for_a_while(starter):
    slippery = {"type": "scale_friction", "at_step": 1, "until_step": 3, "args": {"factor": 0.2}}
    with editing(folder := starter(), "scenarios") as scenarios:
        for axis in scenarios["params"].values():
            axis["samples"] = 2
        scenarios["perturbations"] = [slippery | {"target": "table"}]
    rows = evaluate(folder).episodes()
    assert rows["error"].null_count() == len(rows)
    for start, end in rows["receipts"].to_list():
        assert (start["before"], end["after"]) == ([0.5, 1], [0.5, 1])
        assert start["after"] == pytest.approx([0.1, 0.2])
    with editing(folder, "scenarios") as scenarios:
        scenarios["perturbations"][0]["target"] = "carriage"
    with pytest.raises(refractal.CatalogError, match="carriage has no shape of its own"):
        refractal.make_plan(folder)
