"""Isaac Lab's scene and task configs, through `external`."""

import importlib
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from isaac_catalog import editing, evaluate, make_external

import refractal
from refractal import Placement, RefractalError, Start
from refractal.testing import check_catalog
from refractal_isaac.adapter import IsaacAdapter
from refractal_stats import compare

SEEDS = 8


def failures(folder):
    return [str(each) for _, each in check_catalog(folder, budget=1) if each.status == "failed"]


def test_a_scene_config_runs_and_its_files_are_hashed_and_archived(starter):
    make_external(folder := starter(), "yard:Yard")
    with editing(folder, "scenarios") as scenarios:
        for axis in scenarios["params"].values():
            axis["samples"] = 4
    rows = (results := evaluate(folder)).episodes()
    assert rows.filter(checkpoint_id="candidate")["success"].to_list() == [True] * 4
    assert failures(folder) == []
    (copy,) = (folder / "results").glob("*/catalog")
    assert {path.name for path in copy.glob("*.usda")} == {"gantry.usda", "scoop.usda"}
    assert refractal.replay_episode(results, rows["episode_id"][0]).mismatch is None

    model = folder / "scoop.usda"
    model.write_text(model.read_text().replace("maxForce = 10", "maxForce = 9"))
    with pytest.raises(RefractalError, match=r"scoop\.usda: content changed"):
        refractal.make_plan(folder)


def balancing_catalog(folder, config, **params):
    make_external(folder, f"balancing:{config}", **params)
    with editing(folder, "tasks") as task:
        del task["phases"], task["predicate_args"]
        task.update(predicate="balancing:settled", max_steps=60)
    with editing(folder, "scenarios") as scenarios:
        scenarios["generator"] = "refractal.generators:linspace_grid"
        scenarios["params"] = {"seed": {"range": [1, SEEDS], "steps": SEEDS}}
    with editing(folder, "run") as run:
        for checkpoint, path in zip(run["checkpoints"], ("idle", "active"), strict=True):
            checkpoint.update(path=path, server="balancing:Balancer")
    return folder


@pytest.mark.parametrize("config", ["Managed", "Direct"])
def test_a_task_runs_to_a_verdict(starter, config):
    rows = (results := evaluate(folder := balancing_catalog(starter(), config))).episodes()
    assert rows["error"].null_count() == len(rows) == 2 * SEEDS
    assert rows["start_digest"].n_unique() == SEEDS
    assert (
        rows.group_by("scenario_hash").agg(pl.n_unique("start_digest"))["start_digest"].max() == 1
    )
    assert compare(results).verdict == "better"
    assert failures(folder) == []


@pytest.fixture
def open_task(starter, monkeypatch):
    monkeypatch.syspath_prepend(starter())
    configs = importlib.import_module("balancing")
    return lambda name, **params: IsaacAdapter.batch_of(getattr(configs, name))(
        placement=Placement(width=2), **params
    )


def test_an_ended_lane_keeps_its_last_state_and_its_return(open_task):
    with closing(open_task("Managed")) as worlds:
        lanes, starts = np.arange(2), [{"slider_to_cart.qpos": x, "seed": 1} for x in (3.5, 0)]
        worlds.reset_batch(lanes, [Start(params=params) for params in starts])
        report = worlds.step_batch(np.zeros((2, 1)), lanes >= 0, lanes >= 0)
        assert report.terminated.tolist() == [True, False]
        assert worlds.state_batch(lanes)[:, 0] == pytest.approx([3.5, 0], abs=0.02)
        assert worlds.lane(0).episode_return < 0 < worlds.lane(1).episode_return


def test_a_limit_that_bounds_nothing_is_not_offered(open_task):
    with closing(open_task("Direct")) as worlds:
        actuators = worlds.lane(0).scene_capabilities(None)["actuators"]
    assert "given its effort by the task" in actuators["slider_to_cart"]["force_limited_reason"]
    assert "no stiffness and no damping" in actuators["cart_to_pole"]["force_limited_reason"]


def test_shared_randomness_is_refused_with_the_overrides_that_end_it(open_task):
    overrides = {"events.shove": None, "observations.policy.enable_corruption": False}
    with pytest.raises(RefractalError) as refusal:
        open_task("Noisy")
    assert str(refusal.value).endswith(
        "overrides: {events.shove: null, observations.policy.enable_corruption: false}"
    )
    open_task("Noisy", overrides=overrides).close()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"overrides": {"observations.policy.history_length": 3}}, "keep a history"),
        ({"presets": ["newton_mjwrap"]}, "did you mean newton_mjwarp"),
    ],
)
def test_a_task_that_cannot_be_trusted_is_refused(open_task, params, message):
    with pytest.raises(RefractalError, match=message):
        open_task("Managed", **params)


def test_a_class_of_another_simulator_is_refused():
    with pytest.raises(RefractalError, match="would not run on Isaac Lab"):
        IsaacAdapter.batch_of(dict)
