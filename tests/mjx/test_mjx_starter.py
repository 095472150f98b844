"""The starter moves to MJX by one word."""

from ruamel.yaml import YAML

import refractal
from refractal_stats import compare


def evaluate(folder, engine):
    """On a part of it that the CPU plays in a minute."""
    refractal.init_catalog(folder)
    scenes = folder / "scenes.yaml"
    scenes.write_text(scenes.read_text().replace("engine: mujoco", f"engine: {engine}"))
    run = folder / "run.yaml"
    run.write_text(run.read_text().replace("seeds: 2", "seeds: 1"))
    scenarios = YAML().load(folder / "scenarios.yaml")
    for scenario_set, samples in zip(scenarios["scenario_sets"], (24, 2), strict=True):
        for axis in scenario_set["params"].values():
            axis["samples"] = samples
    scenarios["scenario_sets"][1]["perturbations"][0]["sweep"]["factor"] = [0.1]
    YAML().dump(scenarios, folder / "scenarios.yaml")
    refractal.build_catalog(folder)
    return refractal.open_results(refractal.run_plan(refractal.make_plan(folder), jobs=1).location)


def test_the_verdict_is_that_of_mujoco_and_so_are_most_outcomes(tmp_path):
    theirs, ours = (evaluate(tmp_path / engine, engine) for engine in ("mujoco", "mjx"))
    assert compare(ours).verdict == compare(theirs).verdict == "better"
    both = ours.episodes().join(theirs.episodes(), on=["task_id", "scenario_hash", "checkpoint_id"])
    assert both["error"].null_count() == len(both) == 104
    assert (both["success"] == both["success_right"]).mean() > 0.9
    assert (both["scene_hash"] != both["scene_hash_right"]).all()
