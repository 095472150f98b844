"""Batching against servers that take 20 ms a call at any width: python benchmarks/serving.py

One worker plays a one-joint MuJoCo scene through `refractal serve`. The time is all of `run_plan`.
"""

import time

from slider import served, slider

import refractal

POLICY = """
import time


class Policy:
    def __init__(self, path):
        pass

    def act_batch(self, observations, episodes):
        time.sleep(0.02)
        return -4 * observations["states"][:, :1]
"""


def episodes_per_second(width: int) -> float:
    with (
        slider(POLICY, scenarios=4 * width, width=width) as plan,
        served(plan, "baseline") as baseline,
        served(plan, "candidate") as candidate,
    ):
        began = time.perf_counter()
        servers = {"baseline": baseline, "candidate": candidate}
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
