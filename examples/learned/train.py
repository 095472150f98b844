"""Clone the starter's controller into a network: python examples/learned/train.py DIR

It writes the starter catalog to DIR, with an early and a late checkpoint in place of its own two.
"""

import itertools
import runpy
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from network import ACTION_SCALE, Floats, features, forward
from ruamel.yaml import YAML

import refractal
from refractal_mujoco import MujocoAdapter

DEMONSTRATIONS, HIDDEN, BATCH = 120, 64, 128
SAVE_AFTER = {"early": 60, "late": 2000}


def demonstrate(folder: Path, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """What the network would have seen, and what the controller did."""
    controller = runpy.run_path(str(folder / "controller.py"))["PickAndPlace"]
    teacher = controller(folder / "checkpoints/baseline.json")
    teacher.weights.update(aim_error=0, tremor=0, carry_speed=0.4)
    world = MujocoAdapter(folder / "assets/cube_bowl.xml")
    tasks = YAML().load(folder / "tasks.yaml")["tasks"]
    axes = YAML().load(folder / "scenarios.yaml")["scenario_sets"][0]["params"]
    states, instructions, actions = [], [], []
    for task in itertools.islice(itertools.cycle(tasks), DEMONSTRATIONS):
        params = {name: rng.uniform(*axis["range"]) for name, axis in axes.items()}
        world.reset(refractal.Start(params=params))
        episode = refractal.Episode(rng=rng, instruction=task["instruction"])
        for episode.step in range(task["max_steps"]):
            observation = world.observe()
            actions.append(teacher.act(observation, episode))
            states.append(observation["states"])
            instructions.append(episode.instruction)
            # Jostled, so that the demonstrations show how to recover.
            world.step(actions[-1] + rng.normal(0, [0.03, 0.03, 0.03, 0]), observe=True)
    return features(np.array(states), instructions), np.array(actions) / ACTION_SCALE


def train(inputs: Floats, targets: Floats, rng: np.random.Generator) -> Iterator[list[Floats]]:
    """The layers after each step of Adam on the squared error."""
    sizes = itertools.pairwise([inputs.shape[1], HIDDEN, HIDDEN, targets.shape[1]])
    layers = [rng.normal(0, rows**-0.5, (rows + 1, columns)) for rows, columns in sizes]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    last = max(SAVE_AFTER.values())
    for step in range(1, last + 1):
        rows = rng.integers(len(inputs), size=BATCH)
        *seen, outputs = forward(layers, inputs[rows])
        errors, rate = (outputs - targets[rows]) / BATCH, 0.005 * (1.02 - step / last)
        for i in reversed(range(len(layers))):
            gradient = np.vstack([seen[i].T @ errors, errors.sum(axis=0)])
            errors = errors @ layers[i][:-1].T * (1 - seen[i] ** 2)
            means[i] += 0.1 * (gradient - means[i])
            squares[i] += 0.001 * (gradient**2 - squares[i])
            spread = np.sqrt(squares[i] / (1 - 0.999**step)) + 1e-8
            layers[i] -= rate * means[i] / (1 - 0.9**step) / spread
        yield layers


def main(folder: Path) -> None:
    refractal.init_catalog(folder)
    shutil.copy(Path(__file__).with_name("network.py"), folder)
    rng = np.random.default_rng(0)
    names = {step: name for name, step in SAVE_AFTER.items()}
    for step, layers in enumerate(train(*demonstrate(folder, rng), rng), 1):
        if step in names:
            np.savez(folder / f"checkpoints/{names[step]}.npz", *layers)
            print(f"Saved {names[step]} after {step:,} steps.")

    run, scenes = (YAML().load(folder / f"{stem}.yaml") for stem in ("run", "scenes"))
    run["run"]["checkpoints"] = [
        {"id": name, "path": f"checkpoints/{name}.npz", "server": "network:Network", "vram_mb": 0}
        for name in SAVE_AFTER
    ]
    run["run"]["seeds"] = 1  # the network draws no random numbers
    scenes["scenes"][0]["resource_shape"][0]["envs_per_process"] = 16
    YAML().dump(run, folder / "run.yaml")
    YAML().dump(scenes, folder / "scenes.yaml")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
