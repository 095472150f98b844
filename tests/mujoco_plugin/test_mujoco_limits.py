"""A 2 kg slider in empty space, driven as hard as can be: its acceleration tells the limit."""

import numpy as np
import pytest
from mujoco_episodes import Holder, at, check, play

from refractal import RefractalError
from refractal_mujoco import MujocoAdapter
from refractal_mujoco.edits.snapshot import Snapshot

SERVO = '<position name="a" joint="j" kp="1e6" {}/>'
TENDON = '<tendon><fixed name="t"><joint joint="j" coef="2"/></fixed></tendon>'


@pytest.fixture
def slider(tmp_path):
    def slider(actuators, joint="", extra=""):
        (tmp_path / "slider.xml").write_text(f"""
        <mujoco>
          <option gravity="0 0 0" timestep="0.01"/>
          <worldbody>
            <body name="cart"><joint name="j" type="slide" {joint}/><geom size="1" mass="2"/></body>
          </worldbody>
          <actuator>{actuators}</actuator>
          {extra}
        </mujoco>""")
        return MujocoAdapter(tmp_path / "slider.xml", substeps=1)

    return slider


def force(world, *perturbations, sign=1):
    policy = Holder(action=np.full(world.action_spec.size, sign * 1000))
    outcome = play(world, *perturbations, steps=1, policy=policy)
    return pytest.approx(world.data.qvel[0] * 2 / 0.01), outcome.receipts


def joint_limit(low, high):
    return f'actuatorfrcrange="{low} {high}"'


# The forces that it can exert on the slider, backward and forward.
LIMITS = {
    "forcerange": (SERVO.format('forcerange="-6 8"'), "", "", (-6, 8)),
    "geared forcerange": (SERVO.format('forcerange="-6 8" gear="3"'), "", "", (-18, 24)),
    "ctrlrange": ('<motor name="a" joint="j" ctrlrange="-1 .5" gear="20"/>', "", "", (-20, 10)),
    "gain": ('<general name="a" joint="j" ctrlrange="-1 1" gainprm="7"/>', "", "", (-7, 7)),
    "no bias to speak of": (
        '<general name="a" joint="j" biastype="affine" ctrlrange="-1 1" forcerange="-99 99"/>',
        "",
        "",
        (-1, 1),
    ),
    "joint": (SERVO.format('ctrlrange="-1 1"'), joint_limit(-4, 5), "", (-4, 5)),
    "joint under forcerange": (
        SERVO.format('forcerange="-9 9"'),
        joint_limit(-4, 5),
        "",
        (-4, 5),
    ),
    "ctrlrange under forcerange": (
        '<motor name="a" joint="j" ctrlrange="-1 1" forcerange="-2 2" gear="10"/>',
        "",
        "",
        (-10, 10),
    ),
    "one on each side": (SERVO.format('forcerange="-2 9"'), joint_limit(-4, 5), "", (-2, 5)),
    "joint behind a tendon": (
        '<motor name="a" tendon="t" forcerange="-50 50"/>',
        joint_limit(-4, 6),
        TENDON,
        (-4, 6),
    ),
}


@pytest.mark.parametrize("factor", [0.5, 3])
@pytest.mark.parametrize("kind", LIMITS)
def test_the_limit_that_binds_is_scaled_wherever_it_is(slider, kind, factor):
    *model, (backward, forward) = LIMITS[kind]
    world = slider(*model)
    weaker = at(0, "scale_actuator", "a", factor=factor)
    assert check(weaker, world.scene_capabilities(None)) == ["a"]
    assert (force(world)[0], force(world, sign=-1)[0]) == (forward, backward)
    assert force(world, weaker, sign=-1)[0] == backward * factor
    felt, (receipt,) = force(world, weaker)
    assert felt == forward * factor
    # A tendon's own force is half of what it puts on this joint.
    limit = max(-backward, forward) / (2 if "tendon" in kind else 1)
    assert receipt["before"] + receipt["after"] == pytest.approx([limit, limit * factor])


def test_a_negative_gear_turns_the_range_round(slider):
    world = slider('<motor name="a" joint="j" ctrlrange="-1 3" gear="-2"/>', joint_limit(-5, 9))
    stronger = at(0, "scale_actuator", "a", factor=2)
    assert (force(world, stronger)[0], force(world, stronger, sign=-1)[0]) == (-10, 4)


@pytest.mark.parametrize("target", ["j", "0", "#0", "*", ("j", "0")])
def test_an_actuator_without_a_name_goes_by_its_joint_or_its_index(slider, target):
    world = slider('<motor joint="j" ctrlrange="-1 1" gear="200"/>')
    weaker, capabilities = at(0, "scale_actuator", target, factor=0.3), world.scene_capabilities(0)
    policy = Holder(action=[1])
    outcome = play(world, weaker, steps=1, policy=policy, capabilities=capabilities)
    assert world.data.qvel[0] == pytest.approx(60 / 2 * 0.01)
    assert [(r["target"], r["before"], r["after"]) for r in outcome.receipts] == [
        (name, [200], [60]) for name in check(weaker, capabilities)
    ]


PD = SERVO.format("") + '<velocity name="b" joint="j" kv="1e3"/>'


def test_a_joint_with_several_actuators_is_scaled_as_one(slider):
    world = slider(PD, joint_limit(-8, 8))
    assert check(at(0, "scale_actuator", "*", factor=0.5), world.scene_capabilities(0)) == ["j"]
    assert force(world, at(0, "scale_actuator", "j", factor=0.5))[0] == 4


OWN = SERVO.format('forcerange="-4 4"') + '<motor name="b" joint="j" ctrlrange="-1 1"/>'


@pytest.mark.parametrize(
    ("model", "factor", "words"),
    [
        ((SERVO.format('ctrlrange="-1 1"'),), 0.5, "no force limit.*give it a forcerange"),
        ((PD, joint_limit(-8, 8)), 0.5, "joint j, which other actuators share"),
        ((OWN, joint_limit(-8, 8)), 2.5, "above a factor of 2,"),
        (
            (
                '<motor name="a" joint="j" ctrlrange="-1 1"/>',
                "",
                "<option><flag clampctrl='disable'/></option>",
            ),
            0.5,
            "no force limit",
        ),
        (
            (SERVO.format('forcerange="-1 1" group="2"'), "", '<option actuatorgroupdisable="2"/>'),
            0.5,
            "is disabled",
        ),
    ],
)
def test_a_limit_that_cannot_be_scaled_is_refused_by_the_plan(slider, model, factor, words):
    with pytest.raises(RefractalError, match=words):
        check(at(0, "scale_actuator", "a", factor=factor), slider(*model).scene_capabilities(None))


def test_an_actuator_s_own_limit_is_scaled_beside_a_shared_one(slider):
    assert force(slider(OWN, joint_limit(-8, 8)), at(0, "scale_actuator", "a", factor=0.5))[0] == 3


def test_a_limit_that_had_to_be_widened_comes_back(slider):
    world = slider(*LIMITS["one on each side"][:3])
    snapshot = Snapshot(world.model)
    windows = at(0, "scale_actuator", "a", 2, factor=7), at(1, "scale_actuator", "j", 3, factor=0.3)
    play(world, *windows, steps=4)
    assert snapshot.edited() == []


def test_a_list_of_a_joint_and_one_of_its_actuators_scales_each_once(slider):
    world = slider(OWN, joint_limit(-8, 8))
    assert check(at(0, "scale_actuator", ("b", "j"), factor=0.5), world.scene_capabilities(0)) == [
        "j"
    ]


def test_a_pattern_does_not_match_an_index_by_its_digits(slider):
    motors = '<motor name="{}" joint="j" ctrlrange="-1 1"/>'
    capabilities = slider(motors.format("hip_1") + motors.format("knee_4")).scene_capabilities(0)
    assert check(at(0, "scale_actuator", "*1", factor=0.5), capabilities) == ["hip_1"]
