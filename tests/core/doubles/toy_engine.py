"""A test double of a simulator plugin: a puck on a rail, which a motor pushes towards a goal."""

from types import SimpleNamespace

import numpy as np

from refractal import (
    ActionSpec,
    Adapter,
    BatchAdapter,
    BatchReport,
    Declaration,
    RefractalError,
    StepReport,
    did_you_mean,
    hookimpl,
)

PARAMS = ("puck.x", "goal.x", "jitter", "diverge_at", "terminate_at", "note")
BODIES = ("puck", "goal")


@hookimpl
def refractal_engines():
    return [
        Declaration("toy", "toy_engine:Rail", needs=("toy-engine",)),
        Declaration("toy-array", "toy_engine:Rails", needs=("toy-engine",)),
    ]


class Rail(Adapter):
    """`states` is [puck x, goal x], and an action is [speed, ignored]."""

    action_spec = ActionSpec(2, names=("motor", "spare"))
    transform_observation = True

    def __init__(self, model, cameras=(), reports_success=False):
        self.path = model
        if "broken" in model.read_text():
            raise ValueError("the model is broken")
        self.cameras, self.reports_success = cameras, reports_success

    def referenced_files(self):
        lines = self.path.read_text().splitlines()
        return [self.path.parent / line.split()[1] for line in lines if line.startswith("include ")]

    def reset(self, start):
        for name in set(start.params) - set(PARAMS):
            raise RefractalError(f"unknown parameter {name}{did_you_mean(name, PARAMS)}")
        self.params, self.steps = start.params, 0
        x = start.params.get("puck.x", 0) + start.params.get("jitter", 0) * start.rng.normal()
        # A new object each time, as real simulators do, so that a cached handle goes stale.
        self.model = SimpleNamespace(
            x={"puck": x, "goal": start.params.get("goal.x", 1)},
            limit={"motor": 0.25, "spare": None},
            wrench={body: [0.0] * 6 for body in BODIES},
            mass=dict.fromkeys(BODIES, 0.3),
            friction={body: [0.7, 0.9] for body in BODIES},
            camera={name: [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0] for name in self.cameras},
            light={"lamp": 1.0},
        )

    def observe(self):
        shade = int(100 + 50 * self.model.x["puck"]) % 256
        images = {
            name: np.full((4, 6, 3), (shade + i) % 256, np.uint8)
            for i, name in enumerate(self.cameras)
        }
        return {"states": self.alternative("state", "puck_goal"), "images": images}

    def step(self, action, observe):
        model, limit = self.model, self.model.limit["motor"]
        model.x["puck"] += min(max(float(action[0]), -limit), limit) + model.wrench["puck"][0]
        self.steps += 1
        return StepReport(
            success=abs(model.x["puck"] - model.x["goal"]) < 0.05 if self.reports_success else None,
            terminated=self.steps == self.params.get("terminate_at"),
            diverged=self.steps == self.params.get("diverge_at"),
        )

    def state(self):
        return np.array([self.model.x["puck"], self.model.x["goal"]], float)

    def scene_capabilities(self, scene):
        return {
            "actuators": {
                name: {"force_limited": limit is not None}
                for name, limit in self.model.limit.items()
            },
            "bodies": {"puck": {"movable": True}, "goal": {"movable": False}},
            "cameras": {name: {"rendered": True} for name in self.cameras},
            "lights": {"lamp": {}},
            "alternatives": {"state": ["puck_goal", "goal_puck", "float32"]},
        }

    def alternative(self, kind, name):
        state = self.state()
        return {"puck_goal": state, "goal_puck": state[::-1], "float32": state.astype("f4")}[name]

    def resolve(self, name):
        if name not in (*BODIES, *self.model.limit, *self.model.camera, *self.model.light):
            raise KeyError(name)
        return name

    def get_body_pose(self, name):
        return [self.model.x[name], 0.0, 0.0]

    def set_body_pose(self, name, pose):
        self.model.x[name] = pose[0]

    def get_actuator_limit(self, name):
        return self.model.limit[name]

    def scale_actuator(self, name, factor):
        if self.model.limit[name] is not None:
            self.model.limit[name] *= factor

    def get_applied_wrench(self, name):
        return self.model.wrench[name]

    def apply_force(self, name, wrench):
        self.model.wrench[name] = list(wrench)

    def get_body_mass(self, name):
        return self.model.mass[name]

    def set_body_mass(self, name, mass):
        self.model.mass[name] = mass

    def get_friction(self, name):
        return self.model.friction[name]

    def set_friction(self, name, friction):
        self.model.friction[name] = list(friction)

    def get_camera_pose(self, name):
        return self.model.camera[name]

    def set_camera_pose(self, name, pose):
        self.model.camera[name] = list(pose)

    def get_light_intensity(self, name):
        return self.model.light[name]

    def set_light_intensity(self, name, intensity):
        self.model.light[name] = intensity


class Rails(BatchAdapter):
    """The same worlds in the array form. Like a GPU engine, it steps idle lanes too."""

    action_spec = Rail.action_spec

    def __init__(self, model, placement, tolerance=0.0, **args):
        self.width, self.tolerance = placement.width, tolerance
        self.rails = [Rail(model, **args) for _ in range(self.width)]

    def reset_batch(self, lanes, starts):
        for lane, start in zip(lanes, starts, strict=True):
            self.rails[lane].reset(start)

    def observe_batch(self, lanes):
        each = [self.rails[lane].observe() for lane in lanes]
        images = {name: np.array([o["images"][name] for o in each]) for name in each[0]["images"]}
        return {"states": np.array([o["states"] for o in each]), "images": images}

    def step_batch(self, actions, live, observe):
        reports = [
            rail.step(action, True) if hasattr(rail, "model") else StepReport()
            for rail, action in zip(self.rails, actions, strict=True)
        ]
        flags = {
            name: np.array([bool(getattr(report, name)) for report in reports])
            for name in ("terminated", "diverged", "success")[: 2 + self.rails[0].reports_success]
        }
        return BatchReport(**flags)

    def state_batch(self, lanes):
        return np.array([self.rails[lane].state() for lane in lanes])

    def lane(self, index):
        return self.rails[index]

    def get_body_pose_batch(self, name):
        poses = [r.get_body_pose(name) if hasattr(r, "model") else [0, 0, 0] for r in self.rails]
        return np.array(poses, float)
