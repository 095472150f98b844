"""A puck that is launched at speed v slides v^2 / (2 mu g), which tells the friction in use."""

import mujoco
import numpy as np
import pytest

from refractal import RefractalError, Start
from refractal_mujoco import MujocoAdapter


@pytest.fixture
def rink(tmp_path):
    def rink(floor="", puck="", extra="", bodies=""):
        (tmp_path / "rink.xml").write_text(f"""
        <mujoco>
          <option cone="elliptic"/>
          <worldbody>
            <body name="floor"><geom name="ice" type="plane" size="9 9 1" {floor}/></body>
            <body name="puck" pos="0 0 0.01">
              <freejoint/><geom name="disc" type="box" size=".1 .1 .01" {puck}/>
            </body>
            {bodies}
          </worldbody>
          {extra}
        </mujoco>""")
        return MujocoAdapter(tmp_path / "rink.xml", substeps=800)

    return rink


def felt_friction(adapter, params):
    adapter.reset(Start(params=params))
    adapter.data.qvel[0] = 2
    adapter.step(np.zeros(0), False)
    return pytest.approx(2**2 / (2 * 9.81 * adapter.get_body_pose("puck")[0]), rel=0.06)


@pytest.mark.parametrize("body", ["puck", "floor"])
@pytest.mark.parametrize("friction", [0.2, 0.7])
def test_friction_below_or_above_the_partners_takes_effect(rink, body, friction):
    adapter = rink('friction="0.5"', 'friction="0.5"')
    assert felt_friction(adapter, {f"{body}.friction": friction}) == friction
    assert felt_friction(adapter, {}) == 0.5


def test_promotion_changes_nothing_else_about_a_contact(rink):
    adapter = rink('friction="1 0.3"', 'condim="3" margin="0.01"')

    def contact(params):
        adapter.reset(Start(params=params))
        first = adapter.data.contact[0]
        return [first.dim, first.includemargin, *first.solref, *first.solimp]

    assert contact({"puck.friction": 0.2}) == contact({})


def test_a_geom_that_outranks_the_body_gets_its_friction_too(rink):
    pad = '<body pos="0 0 .025"><freejoint/><geom size=".01" priority="1" friction=".1"/></body>'
    adapter = rink(puck='margin="0.001"', bodies=pad)
    adapter.reset(Start(params={"puck.friction": 0.3}))
    frictions = {tuple(sorted(c.geom)): c.friction[0] for c in adapter.data.contact}
    assert frictions == {(0, 1): 0.3, (1, 2): 0.3}


def test_unlike_contacts_are_left_alone_when_the_value_wins_anyway(rink):
    adapter = rink('friction="0.1" solref="0.01 1"')
    assert felt_friction(adapter, {"puck.friction": 0.3}) == 0.3
    assert adapter.data.contact[0].solref[0] == pytest.approx(0.015)


@pytest.mark.parametrize(
    "unlike",
    [
        {"bodies": '<geom size=".1" pos="0 5 0" condim="6" contype="2" conaffinity="2"/>'},
        {
            "bodies": '<body name="far" pos="0 5 0"><geom size=".1" condim="6"/></body>',
            "extra": '<contact><exclude body1="far" body2="puck"/></contact>',
        },
    ],
)
def test_geoms_that_cannot_touch_the_body_are_no_obstacle(rink, unlike):
    assert felt_friction(rink(**unlike), {"puck.friction": 0.2}) == 0.2


def test_two_named_bodies_meet_at_the_larger_friction_with_a_warning(rink, caplog):
    assert felt_friction(rink(), {"puck.friction": 0.2, "floor.friction": 0.4}) == 0.4
    assert "floor.friction and puck.friction differ" in caplog.text


@pytest.mark.skipif(not hasattr(mujoco, "mjtFricMix"), reason="this MuJoCo always takes the larger")
@pytest.mark.parametrize("rule", ["min", "geometric"])
def test_other_mixing_rules_mask_nothing_either(rink, rule):
    option = f'<option fricmix="{rule}"/>'
    assert felt_friction(rink('friction="0.2"', extra=option), {"puck.friction": 0.6}) == 0.6
    unlike = rink('friction="0.2" condim="4"', extra=option)
    assert felt_friction(unlike, {"puck.friction": 0.6}) == 0.6


PAIR = '<contact><pair name="grip" geom1="ice" geom2="disc"/></contact>'


@pytest.mark.parametrize("name", ["puck", "disc", "floor", "ice"])
@pytest.mark.parametrize(
    "model",
    [
        {"floor": 'solref="0.01 1"'},
        {"floor": 'condim="4" friction="1 0.5"', "puck": 'condim="4"'},
        {"floor": 'priority="1"'},
        {"puck": 'priority="1" condim="4"'},
        {"extra": PAIR},
    ],
)
def test_the_friction_that_was_asked_for_is_felt_whatever_the_model(rink, model, name):
    assert felt_friction(rink(**model), {f"{name}.friction": 0.2}) == 0.2


def test_a_pair_takes_a_friction_by_its_name(rink):
    assert felt_friction(rink(extra=PAIR), {"grip.friction": 0.3, "puck.friction": 0.6}) == 0.3


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"floor": 'condim="1"', "puck": 'condim="1"'}, "frictionless"),
        ({"extra": '<option><flag override="enable"/></option>'}, "override"),
        ({"extra": '<option><flag contact="disable"/></option>'}, "disables them"),
        ({"puck": 'contype="0" conaffinity="0"'}, "no geom of its own that can collide"),
    ],
)
def test_friction_that_would_not_be_felt_is_refused(rink, model, message):
    adapter = rink(**model)
    assert message in adapter.scene_capabilities(None)["bodies"]["puck"]["friction_reason"]
    with pytest.raises(RefractalError, match=message):
        adapter.reset(Start(params={"puck.friction": 0.2}))


# The puck meets the floor at 1 and this at 0.5, and this meets the floor at 0.5 too.
OUTRANKING = """
<body name="lid" pos="0 3 .01">
  <freejoint/><geom type="box" size=".1 .1 .01" priority="1" friction=".5"/>
</body>"""


def test_contacts_that_no_geom_values_can_give_get_their_friction_for_one_episode(rink):
    adapter = rink(bodies=OUTRANKING)
    adapter.reset(Start())
    adapter.scale_friction(["puck"], 0.25)
    assert (adapter.get_friction("puck"), adapter.get_friction("lid")) == (
        [0.125, 0.25],
        [0.125, 0.5],
    )
    # Another model still compiles and plays as it should meanwhile.
    assert felt_friction(rink(), {}) == 1
    adapter.data.qvel[0] = 2
    adapter.step(np.zeros(0), False)
    assert adapter.get_body_pose("puck")[0] == pytest.approx(2**2 / (2 * 9.81 * 0.25), rel=0.06)
    assert felt_friction(adapter, {}) == 1
    assert mujoco.get_mjcb_passive() is None


def test_a_scene_that_has_taken_the_callback_is_refused_and_keeps_it(rink):
    adapter = rink(bodies=OUTRANKING)
    adapter.reset(Start())
    mujoco.set_mjcb_passive(own := lambda model, data: None)
    try:
        with pytest.raises(RefractalError, match="passive-force callback"):
            adapter.scale_friction(["puck"], 0.25)
        assert mujoco.get_mjcb_passive() is own
    finally:
        mujoco.set_mjcb_passive(None)
    assert adapter.get_friction("puck") == [0.5, 1]


def test_writes_can_be_taken_back_in_any_order(rink):
    adapter = rink(bodies=OUTRANKING)
    adapter.reset(Start())
    undo = adapter.set_friction("lid", [0.1])
    adapter.set_friction("puck", [0.1, 0.3])
    undo()
    assert adapter.get_friction("puck") == [0.3, 0.5]


def test_a_subclass_with_its_own_setter_is_not_gone_around(rink):
    class Own(MujocoAdapter):
        def set_friction(self, name, friction):
            return super().set_friction({"slider": "puck"}[name], friction)

    assert (Own.scale_friction, callable(MujocoAdapter.scale_friction)) == (None, True)
