"""A one-joint scene, for timing everything but physics, and servers for its checkpoints."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from starter import editing, planned, starter

MODEL = """
<mujoco><worldbody><body name="cart" pos="0 0 0.1">
  <joint name="rail" type="slide" axis="1 0 0" damping="1"/><geom size="0.05"/>
</body></worldbody><actuator><motor joint="rail"/></actuator></mujoco>
"""
IDLE = """
class Policy:
    def __init__(self, path):
        pass

    def act(self, observation, episode):
        return [0.0]
"""


@contextmanager
def slider(policy: str, scenarios: int, width: int = 1, steps: int = 50) -> Iterator[Path]:
    """The plan of one worker, with 4 episodes for each scenario. `policy` defines `Policy`."""
    with starter(1, width) as folder:
        (folder / "assets/cube_bowl.xml").write_text(MODEL)
        (folder / "driver.py").write_text(policy)
        with editing(folder / "scenes.yaml") as document:
            del document["scenes"][0]["metrics"]
        with editing(folder / "tasks.yaml") as document:
            del document["tasks"][1:], document["tasks"][0]["phases"]
            near = {"body": "cart", "position": [0, 0, 0.1], "within": 0.05}
            document["tasks"][0].update(
                predicate="refractal.predicates:body_near",
                predicate_args=near | {"for_steps": min(20, steps)},
                max_steps=steps,
            )
        with editing(folder / "scenarios.yaml") as document:
            document["scenario_sets"][0]["params"] = {
                "rail.qpos": {"range": [-0.3, 0.3], "samples": scenarios}
            }
        with editing(folder / "run.yaml") as document:
            for checkpoint in document["run"]["checkpoints"]:
                checkpoint["server"] = "driver:Policy"
        yield planned(folder, workers=1)


@contextmanager
def served(plan: Path, checkpoint: str) -> Iterator[str]:
    """The URL of `refractal serve`, in a process of its own."""
    command = [sys.executable, "-m", "refractal", "serve", plan, checkpoint, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
