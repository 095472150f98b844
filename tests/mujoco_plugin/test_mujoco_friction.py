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


def test_a_geom_that_outranked_the_body_still_does(rink):
    pad = '<body pos="0 0 .025"><freejoint/><geom size=".01" priority="1" friction=".1"/></body>'
    adapter = rink(puck='margin="0.001"', bodies=pad)
    adapter.reset(Start(params={"puck.friction": 0.3}))
    frictions = {tuple(sorted(c.geom)): c.friction[0] for c in adapter.data.contact}
    assert frictions == {(0, 1): 0.3, (1, 2): 0.1}


def test_unlike_contacts_are_left_alone_when_the_value_wins_anyway(rink):
    adapter = rink('friction="0.1" solref="0.01 1"')
    assert felt_friction(adapter, {"puck.friction": 0.3}) == 0.3
    assert adapter.data.contact[0].solref[0] == pytest.approx(0.015)


def test_the_remedy_works(rink):
    assert felt_friction(rink('solref="0.01 1"', 'priority="1"'), {"puck.friction": 0.2}) == 0.2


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
    with pytest.raises(RefractalError, match="masked"):
        rink('friction="0.2" condim="4"', extra=option).reset(Start(params={"puck.friction": 0.6}))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"floor": 'solref="0.01 1"'}, "masked by .* geom ice.*set priority on geom disc"),
        ({"floor": 'condim="4"'}, "masked"),
        ({"floor": 'condim="4" friction="1 0.5"', "puck": 'condim="4"'}, "masked"),
        ({"floor": 'priority="1"'}, "set a higher priority"),
        ({"floor": 'condim="1"', "puck": 'condim="1"'}, "frictionless"),
        ({"extra": '<contact><pair geom1="ice" geom2="disc"/></contact>'}, "<pair>"),
        ({"extra": '<option><flag override="enable"/></option>'}, "override"),
    ],
)
def test_friction_that_would_not_be_felt_is_refused(rink, model, message):
    with pytest.raises(RefractalError, match=message):
        rink(**model).reset(Start(params={"puck.friction": 0.2}))
