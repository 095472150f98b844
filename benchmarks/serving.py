"""Batching against servers that take 20 ms a call at any width: python benchmarks/serving.py

One worker plays a one-joint MuJoCo scene through `refractal serve`. The time is all of `run_plan`.
"""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from starter import editing, starter

import refractal

SLIDER = """
<mujoco><worldbody><body name="cart" pos="0 0 0.1">
  <joint name="rail" type="slide" axis="1 0 0" damping="1"/><geom size="0.05"/>
</body></worldbody><actuator><motor joint="rail"/></actuator></mujoco>
"""
POLICY = """
import time


class Slow:
    def __init__(self, path):
        pass

    def act_batch(self, observations, episodes):
        time.sleep(0.02)
        return -4 * observations["states"][:, :1]
"""


def make_slider(folder: Path, scenarios: int) -> None:
    (folder / "assets/cube_bowl.xml").write_text(SLIDER)
    (folder / "slow.py").write_text(POLICY)
    with editing(folder / "scenes.yaml") as document:
        del document["scenes"][0]["metrics"]
    with editing(folder / "tasks.yaml") as document:
        del document["tasks"][1:], document["tasks"][0]["phases"]
        near = {"body": "cart", "position": [0, 0, 0.1], "within": 0.05, "for_steps": 20}
        document["tasks"][0].update(predicate="refractal.predicates:body_near", predicate_args=near)
    with editing(folder / "scenarios.yaml") as document:
        document["scenario_sets"][0]["params"] = {
            "rail.qpos": {"range": [-0.3, 0.3], "samples": scenarios}
        }
    with editing(folder / "run.yaml") as document:
        for checkpoint in document["run"]["checkpoints"]:
            checkpoint["server"] = "slow:Slow"
    with editing(folder / "hardware.yaml") as document:
        document["hardware_profiles"][0]["max_workers"] = 1


def episodes_per_second(width: int) -> float:
    with starter(1, width) as folder, ExitStack() as stack:
        make_slider(folder, scenarios=4 * width)
        refractal.build_catalog(folder)
        refractal.save_plan(plan := refractal.make_plan(folder), folder / "plan.json")
        servers = {}
        for name in ("baseline", "candidate"):
            command = [sys.executable, "-m", "refractal", "serve", folder / "plan.json", name]
            server = subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True)
            stack.enter_context(server)
            stack.callback(server.terminate)
            servers[name] = server.stdout.readline().split()[-1]
        began = time.perf_counter()
        status = refractal.run_plan(plan, jobs=1, servers=servers)
        return status.total.done / (time.perf_counter() - began)


def main() -> None:
    narrow, wide = episodes_per_second(1), episodes_per_second(32)
    print("served at 20 ms a call")
    print(
        f"episodes per second: width 1 {narrow:.2f}, width 32 {wide:.1f}, ratio {wide / narrow:.1f}"
    )


if __name__ == "__main__":
    main()
