"""Compilations, diverged lanes, Python's share of a step, devices, and what is refused."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from yard import HERE, WIDTH, Drive, at, on_both, opened, play, scene_of
from yard_code import Write

from refractal import RefractalError, Start
from refractal.catalog.schema import Metric
from refractal_mujoco.mjx import physics

RAIL = """
<mujoco>
  {top}
  <worldbody>
    <body name="sled">
      <joint name="along" type="slide" axis="1 0 0" {joint}/>
      <geom size="0.1" mass="{mass}" {geom}/>
    </body>
    {world}
  </worldbody>
  <actuator>
    <motor name="drive" joint="along" forcerange="-5 5"/>
    <general joint="along" {actuator}/>
  </actuator>
</mujoco>
"""


@pytest.fixture
def rail(tmp_path):
    def write(mass=1, **parts):
        blank = dict.fromkeys(("top", "joint", "geom", "world", "actuator"), "")
        (path := tmp_path / f"rail{mass}.xml").write_text(RAIL.format(mass=mass, **blank | parts))
        return path

    return write


def test_there_is_one_compilation_for_each_scene_and_width(rail, compilations):
    light, heavy = scene_of("mjx", rail(mass=2)), scene_of("mjx", rail(mass=3))
    for scene, width in [(light, 2), (light, 2), (light, 3), (heavy, 2), (light, 3)]:
        play(scene, [({},)], width)
    assert sum("step_lanes" in name for name in compilations) == 3
    compilations.clear()
    episodes = [
        ({"sled.mass": 1 + n, "sled.x": n}, at(n, "scale_actuator", "drive", factor=0.1))
        for n in range(7)
    ]
    assert not any(each.errored for each in play(light, episodes, 3))
    assert compilations == []


def test_another_process_finds_the_compiled_step(rail, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    script = f"from yard import *; play(scene_of('mjx', {str(rail())!r}), [({{}},)])"
    first, second = (
        subprocess.run(
            [sys.executable, "-c", script], cwd=HERE, check=True, capture_output=True, text=True
        )
        for _ in range(2)
    )
    hit = "cache hit for 'jit_step_lanes'"
    assert (hit in first.stderr, hit in second.stderr) == (False, True)
    assert first.stdout == ""
    assert len(list(tmp_path.glob("refractal/jax/jit_step_lanes*"))) == 1


def test_a_nan_lane_diverges_never_reaches_the_solver_and_is_refilled(rail, monkeypatch):
    stepped, step = [], physics.step

    def watched(model, data):
        jax.debug.callback(lambda qvel: stepped.append(float(qvel[0])), data.qvel)
        return step(model, data)

    monkeypatch.setattr(physics, "step", watched)
    scene = scene_of("mjx", rail(mass=4))
    poisoned = ({}, at(2, "write", "data.qvel", value=float("nan")))
    healthy = play(scene, [({},)] * 6, 2)
    outcomes = play(scene, [poisoned, *[({},)] * 5], 2, effects={"write": Write})
    assert (outcomes[0].verdict(None), outcomes[0].ending.steps) == ((False, "diverged"), 3)
    assert len(stepped) > 500
    assert np.isfinite(stepped).all()
    assert [each.lane for each in outcomes].count(0) == 3
    for ours, other in zip(outcomes[1:], healthy[1:], strict=True):
        assert ours.final_state.tolist() == other.final_state.tolist()


@pytest.mark.parametrize("force", [1e12, 1e30])
def test_a_world_that_blows_up_diverges_when_it_does_on_mujoco(force):
    episodes = [({}, at(2, "apply_force", "sled", wrench=[force, 0, 0])), *[({},)] * 7]
    theirs, ours = on_both(episodes)
    assert [each.ending for each in ours] == [each.ending for each in theirs]
    assert [each.ending.cause for each in ours] == ["diverged", *["timeout"] * 7]
    calm = play(scene_of("mjx"), [({},)] * 8)
    for outcome, other in zip(ours[1:], calm[1:], strict=True):
        assert outcome.final_state.tolist() == other.final_state.tolist()


def test_a_step_costs_the_same_python_at_any_width(rail):
    scene = scene_of(
        "mjx", rail(), metrics=(Metric(extractor="yard_code:Peak", produces=("peak",)),)
    )
    goal = {
        "predicate": "refractal.predicates:body_near",
        "predicate_args": {"body": "sled", "position": [-9, 0, 0], "within": 0.1, "for_steps": 2},
    }

    def lines_in_a_step(width):
        lines, counts = [0], []

        def trace(frame, event, argument):
            lines[0] += event == "line"
            return trace

        class Counting(Drive):
            def act_batch(self, observations, episodes):
                counts.append(lines[0])
                sys.settrace(trace if len(counts) < 9 else None)
                return super().act_batch(observations, episodes)

        outcomes = play(scene, [({},)] * width, width, Counting(), steps=10, **goal)
        assert outcomes[-1].metrics["peak"] == pytest.approx(0.5 * 2.5 * 0.2**2, rel=0.02)
        return np.diff(counts[1:9]).min()

    # Narrow batches take a shortcut in checking their actions, which is a few lines less.
    assert lines_in_a_step(512) == lines_in_a_step(65) > 0


def test_double_precision_in_the_process_does_not_change_the_physics(rail):
    with jax.enable_x64(True):
        (outcome,) = play(scene_of("mjx", rail(mass=5)), [({},)])
    assert outcome.final_state[0] == pytest.approx(0.5 * 0.5 * 0.16**2, rel=0.02)


def test_a_step_that_outgrows_the_plan_is_refused(rail):
    scene = scene_of("mjx", rail())
    with opened(scene, 8192, device="cpu:0", vram_mb=100) as worlds:
        assert worlds.width == 8192
    refusal = r"8,192 environments needs \d+ MB on cpu:0, but the plan allows 1 MB"
    with pytest.raises(RefractalError, match=refusal):
        opened(scene, 8192, device="cpu:0", vram_mb=1)


@pytest.mark.parametrize(
    ("device", "reason"), [("cuda:99", "JAX finds .* cuda devices"), ("big", "name it like cuda:0")]
)
def test_a_missing_device_is_not_replaced_by_the_cpu(rail, device, reason):
    with pytest.raises(RefractalError, match=reason):
        opened(scene_of("mjx", rail()), WIDTH, device=device, vram_mb=1000)


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"top": '<option noslip_iterations="3"/>'}, "noslip_iterations"),
        ({"top": '<option actuatorgroupdisable="0"/>'}, "actuatorgroupdisable"),
        ({"top": '<option integrator="implicit"/>'}, "the integrator implicit"),
        ({"top": '<option solver="PGS"/>'}, "PGS"),
        ({"top": '<option><flag sleep="enable"/></option>'}, "the flag sleep"),
        ({"top": '<option><flag override="enable"/></option>'}, "OVERRIDE"),
        ({"joint": 'damping="1 2"'}, "polynomial damping"),
        ({"joint": 'stiffness="1 2"'}, "polynomial stiffness"),
        ({"geom": 'adhesion="1"'}, "adhesion"),
        ({"geom": 'surfacevel="1 0 0 0 0 0"'}, "surfacevel"),
        ({"geom": 'fluidshape="ellipsoid"'}, "fluidshape"),
        ({"actuator": 'dyntype="filter" actearly="true"'}, "actearly"),
        ({"actuator": 'damping="1"'}, "an actuator's damping"),
        ({"actuator": 'armature="1"'}, "an actuator's armature"),
        ({"actuator": 'delay="0.01" nsample="8"'}, "an actuator's delay"),
    ],
)
def test_what_mjx_would_leave_out_is_refused(rail, parts, named):
    path = rail(**parts)
    with opened(scene_of("mujoco", path)), pytest.raises(RefractalError, match=f"{named}.*mujoco"):
        opened(scene_of("mjx", path))


def test_contacts_that_mjx_finds_otherwise_get_a_warning(rail, caplog):
    world = '<geom type="box" size="1 1 1" pos="0 0 -2"/>'
    with opened(scene_of("mjx", rail(world=world)), 1):
        assert "other contact points on boxes" in caplog.text


def test_the_resting_action_is_each_lanes_own(rail):
    with opened(scene_of("mjx", rail(actuator='biastype="affine" biasprm="0 -1"')), 2) as worlds:
        worlds.reset_batch(np.arange(2), [Start(params={"along.qpos": x}) for x in (0.25, -0.5)])
        assert [worlds.lane(lane).resting_action() for lane in (0, 1)] == [[0, 0.25], [0, -0.5]]


def test_no_contact_is_lost_to_max_geom_pairs(tmp_path):
    balls = "".join(
        f'<body pos="{x} 0 .2"><joint type="slide"/><geom size=".1"/></body>'
        f'<geom pos="{x} 0 0" size=".1"/>'
        for x in range(3)
    )
    (model := tmp_path / "balls.xml").write_text(
        '<mujoco><custom><numeric name="max_geom_pairs" data="1"/></custom>'
        f"<worldbody>{balls}</worldbody></mujoco>"
    )
    with opened(scene_of("mjx", model), 1) as worlds:
        worlds.reset_batch(lanes := np.arange(1), [Start()])
        for _ in range(10):
            worlds.step_batch(np.zeros((1, 0)), lanes == 0, lanes == 0)
        # Each rests on the ball below it, and would otherwise have fallen 0.2 m.
        assert worlds.state_batch(lanes)[0, :3] == pytest.approx([0] * 3, abs=0.002)


@pytest.mark.parametrize(
    ("adapter", "reason"),
    [("yard_code:Blinkered", "Blinkered overrides observe"), ("yard:Drive", "is no MujocoAdapter")],
)
def test_an_adapter_that_would_not_run_on_mjx_is_refused(adapter, reason):
    with pytest.raises(RefractalError, match=reason):
        opened(scene_of("mjx", adapter=adapter))
