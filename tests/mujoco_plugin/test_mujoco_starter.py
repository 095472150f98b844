"""The starter's physics and story, played without the runner."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from ruamel.yaml import YAML

from refractal import Episode, Start
from refractal_mujoco import MujocoAdapter, templates


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    templates.write_starter(folder)
    return SimpleNamespace(
        folder=folder,
        world=MujocoAdapter(folder / "assets/cube_bowl.xml"),
        place=YAML().load(folder / "tasks.yaml")["tasks"][1],
        params=YAML().load(folder / "scenarios.yaml")["scenario_sets"][0]["params"],
        **runpy.run_path(folder / "scoring.py") | runpy.run_path(folder / "controller.py"),
    )


def place(starter, checkpoint, seed, grip=1.0):
    world, rng = starter.world, np.random.default_rng(seed)
    world.reset(Start(params={k: rng.uniform(*v["range"]) for k, v in starter.params.items()}))
    world.model.actuator("grip").forcerange *= grip
    policy = starter.PickAndPlace(starter.folder / "checkpoints" / f"{checkpoint}.json")
    episode = Episode(rng=rng, instruction=starter.place["instruction"])
    handling = starter.Handling()
    for step in range(starter.place["max_steps"]):
        episode.step = step
        assert world.step(np.array(policy.act(world.observe(), episode)), True) is None
        handling.update(world)
        if starter.placed(world):
            break
    metrics = handling.result(world)
    return all(
        rule.get("at_least", -np.inf) <= metrics[rule["metric"]] <= rule.get("at_most", np.inf)
        for rule in starter.place["success"]["all_of"]
    )


def rate(starter, checkpoint, episodes, grip=1.0):
    return np.mean([place(starter, checkpoint, seed, grip) for seed in range(episodes)])


def test_the_candidate_is_better_and_neither_is_perfect(starter):
    baseline, candidate = rate(starter, "baseline", 160), rate(starter, "candidate", 160)
    assert 0.5 < baseline < 0.75 < candidate < 0.97
    assert candidate - baseline > 0.1


def test_a_weak_grip_turns_the_ranking_round(starter):
    assert rate(starter, "baseline", 30, 0.25) > rate(starter, "candidate", 30, 0.25) + 0.25


def test_a_placed_cube_is_untouched_and_stays_in_the_bowl(starter):
    world = starter.world
    for seed in range(20):
        if place(starter, "candidate", seed):
            touching = {world.model.geom(g).name for c in world.data.contact for g in c.geom}
            assert not touching & {"left_finger", "right_finger"}
            for _ in range(10):
                world.step(np.array([0, 0, 0, 0.04]), False)
            assert starter.placed(world)


def test_a_cube_that_is_held_in_the_bowl_is_not_placed(starter):
    starter.world.reset(Start(params={"cube.y": 0.14, "hand_y.qpos": 0.14, "hand_z.qpos": 0.025}))
    assert not starter.placed(starter.world)
    starter.world.reset(Start(params={"cube.y": 0.14}))
    assert starter.placed(starter.world)


def test_each_file_names_its_schema(starter):
    for stem in ("scenes", "tasks", "scenarios", "run", "hardware"):
        text = (starter.folder / f"{stem}.yaml").read_text()
        assert text.startswith(f"# yaml-language-server: $schema=.schemas/{stem}.json\n")


def test_bytecode_is_not_copied(tmp_path, monkeypatch):
    (tmp_path / "source/__pycache__").mkdir(parents=True)
    (tmp_path / "source/__pycache__/scoring.pyc").touch()
    (tmp_path / "source/scoring.py").touch()
    (tmp_path / "copy").mkdir()
    monkeypatch.setattr(templates, "STARTER", tmp_path / "source")
    templates.write_starter(tmp_path / "copy")
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["scoring.py"]
