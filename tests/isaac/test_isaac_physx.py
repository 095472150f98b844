"""The PhysX path, as far as it can be followed without Isaac Sim."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


def seen_with(*options):
    program = Path(__file__).with_name("physx_stand_in.py")
    done = subprocess.run([sys.executable, program, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def seen():
    found = seen_with()
    assert found.get("refusal") is None
    return found


def test_isaac_sim_starts_before_usd_is_loaded(seen):
    assert seen["launches"][0] == {"pxr": False, "cameras": True}
    assert seen_with("--launch-only")["launches"] == [{"pxr": False, "cameras": False}]


def test_a_process_that_has_loaded_usd_is_refused():
    assert "must start before pxr is imported" in seen_with("--pxr-first")["refusal"]


def test_writes_pass_isaac_labs_checks_and_reach_one_lane_for_one_episode(seen):
    masses, limits, *centres = json.loads(json.dumps(seen["first"]))
    masses[1][1], limits[1][0] = 7, limits[1][0] / 2
    assert seen["written"] == [masses, limits, *centres]
    assert seen["forces"] == [[0, 0, 0], [1, 2, 3], [0, 0, 0]]
    assert seen["restored"] == seen["first"]


def test_an_image_is_rendered_anew_after_a_reset_and_after_a_move(seen):
    assert seen["pixels"] == [50, 25]


def test_what_physx_would_not_follow_is_not_offered(seen):
    puck, link = (seen["capabilities"]["bodies"][name] for name in ("puck", "body_1"))
    assert "would give added mass no weight" in puck["has_mass_reason"]
    assert (link["has_mass"], link["friction"]) == (True, False)
