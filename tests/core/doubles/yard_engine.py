"""A test double with gravity, a floor, sleep and lights, and copies whose physics is each wrong."""

import copy
from types import SimpleNamespace

import numpy as np

from refractal import ActionSpec, Adapter, RefractalError, StepReport

BODIES, DT, GRAVITY = ("box", "crate"), 0.02, 9.81
SCENARIOS = [{"x": 0.0, "ledge": 0.1}, {"x": 0.4, "ledge": 2.0}]


class Yard(Adapter):
    """Two blocks on a floor, in x and z. A motor drives the box. The crate starts in the air, and
    lands on a ledge if that reaches out far enough."""

    action_spec = ActionSpec(1, names=("motor",), low=(-1.0,), high=(1.0,))

    def reset(self, start):
        params = {"x": 0.0, "ledge": 0.1} | dict(start.params)
        if len(params) > 2:
            raise KeyError(params)
        self.at = {"box": np.array([params["x"], 0.0]), "crate": np.array([1.0, 0.4])}
        self.speed = {body: np.zeros(2) for body in BODIES}
        self.wrench = {body: [0.0] * 6 for body in BODIES}
        self.still = dict.fromkeys(BODIES, 0)
        self.model = SimpleNamespace(
            mass=dict.fromkeys(BODIES, 1.0),
            # By contact, which is a body's with the floor.
            friction=dict.fromkeys(BODIES, 0.5),
            limits={"control": 8.0, "force": 40.0},
            lights={"sun": 0.6, "headlight": 0.4},
            reach=self.reach_of(params["ledge"]),
        )

    def reach_of(self, ledge):
        return ledge

    def step(self, action, observe):
        limit = min(self.model.limits.values())
        for body in BODIES:
            drive = np.clip(8 * action[0], -limit, limit) * (body == "box")
            force = np.array([drive + self.wrench[body][0], self.wrench[body][2]])
            if force.any():
                self.still[body] = 0
            if self.still[body] < 2:
                self.move(body, force - [0, self.weight(body)])
        return StepReport(diverged=bool(np.abs(self.state()).max() > 1e10))

    def move(self, body, force):
        at, speed = self.at[body], self.speed[body]
        speed += DT * force / self.model.mass[body]
        ground = 0.1 * (body == "crate" and self.model.reach > 1)
        if (held := (ground - at[1]) / DT - speed[1]) > 0:
            grip = self.friction_of(body) * held
            speed += [-np.clip(speed[0], -grip, grip), held]
        at += DT * speed
        self.still[body] = 0 if np.abs(speed).max() > 1e-9 else self.still[body] + 1

    def weight(self, body):
        return GRAVITY * self.model.mass[body]

    def friction_of(self, body):
        return self.model.friction[body]

    def state(self):
        return np.concatenate([*self.at.values(), *self.speed.values()])

    def observe(self):
        sky, lit = 200, 250 * min(sum(self.model.lights.values()), 1)
        row = [sky, *(lit * (0.75 + 0.25 * np.cos(40 * at[0])) for at in self.at.values())]
        return {"states": self.state(), "images": {"side": np.uint8([[[x] * 3 for x in row]])}}

    def scene_capabilities(self, scene):
        return {
            "actuators": {"motor": {}},
            "bodies": {body: {} for body in BODIES},
            "geoms": {"floor": {}},
            "lights": {"sun": {}, "headlight": {}},
        }

    def edit(self, field, values):
        """Write to the model, and return what takes that back."""
        table = getattr(self.model, field)
        before = {name: table[name] for name in values}
        table |= values
        self.wake()
        return lambda: table.update(before)

    def wake(self):
        self.still = dict.fromkeys(BODIES, 0)

    def get_actuator_limit(self, name):
        return {"motor": min(self.model.limits.values())}[name]

    def scale_actuator(self, name, factor):
        self.get_actuator_limit(name)
        return self.edit("limits", {key: old * factor for key, old in self.model.limits.items()})

    def get_body_pose(self, name):
        return [self.at[name][0], 0.0, self.at[name][1]]

    def set_body_pose(self, name, pose):
        self.at[name][:] = pose[0], pose[2]
        self.wake()

    def get_applied_wrench(self, name):
        return self.wrench[name]

    def apply_force(self, name, wrench):
        self.wrench[name][:] = wrench

    def get_body_mass(self, name):
        return self.model.mass[name]

    def set_body_mass(self, name, mass):
        return self.edit("mass", {name: mass})

    def contacts(self, name):
        return BODIES if name == "floor" else (name,)

    def get_friction(self, name):
        return [self.model.friction[body] for body in self.contacts(name)]

    def set_friction(self, name, friction):
        return self.edit("friction", dict(zip(self.contacts(name), friction, strict=True)))

    def scale_friction(self, names, factor):
        touched = {body for name in names for body in self.contacts(name)}
        return self.edit("friction", {body: self.model.friction[body] * factor for body in touched})

    def get_light_intensity(self, name):
        return self.model.lights[name]

    def set_light_intensity(self, name, intensity):
        return self.edit("lights", {name: intensity})


class Plain(Yard):
    """With neither of the optional means."""

    scale_friction = None

    def edit(self, field, values):
        super().edit(field, values)


class Weightless(Yard):
    """Nothing ever touches the floor."""

    def move(self, body, force):
        self.speed[body] += DT * (force + np.array([0, self.weight(body)])) / self.model.mass[body]
        self.at[body] += DT * self.speed[body]

    def state(self):
        return np.append(super().state(), self.model.reach)


class SeesOnlyTheSky(Yard):
    def observe(self):
        return super().observe() | {"images": {"side": np.full((1, 3, 3), 200, np.uint8)}}


class NeverReachesItsLimit(Yard):
    """A weak servo."""

    def step(self, action, observe):
        return super().step(1e-3 * (np.clip(action, -1, 1) - self.at["box"][0]), observe)


class ScalesItsActions(Yard):
    def step(self, action, observe):
        return super().step(action / 4, observe)


class StopsWhatItMoves(Yard):
    def set_body_pose(self, name, pose):
        super().set_body_pose(name, pose)
        self.speed[name][:] = 0


class SaysHowLowAFrictionGoes(Plain):
    def scene_capabilities(self, scene):
        found = super().scene_capabilities(scene)
        for facts in (*found["bodies"].values(), *found["geoms"].values()):
            facts["least_factor"] = 1.0
        return found

    def set_friction(self, name, friction):
        if min(friction) < 0.5:
            raise RefractalError("the other side would keep its friction")
        return super().set_friction(name, friction)


class ShakesAtAHighFriction(Yard):
    """As a soft contact does, while a lower friction moves it by less than the tolerance."""

    tolerance = 1e-3

    def move(self, body, force):
        shake = 50.0 * (self.friction_of(body) > 4)
        super().move(body, force + np.array([0, shake]))


SOUND = (
    ShakesAtAHighFriction,
    Yard,
    Plain,
    Weightless,
    SeesOnlyTheSky,
    NeverReachesItsLimit,
    ScalesItsActions,
    StopsWhatItMoves,
    SaysHowLowAFrictionGoes,
)
# The rule that must be the first to fail, for each broken adapter.
BROKEN = {}


def breaks(rule):
    return lambda cls: BROKEN.update({cls: rule}) or cls


@breaks("capabilities_are_true")
class RefusesALowerFrictionInMidRun(SaysHowLowAFrictionGoes):
    scene_capabilities = Yard.scene_capabilities


@breaks("writes_act")
class EchoesItsFriction(Yard):
    def friction_of(self, body):
        return 0.5


@breaks("writes_act")
class EchoesItsLights(Yard):
    def observe(self):
        other = copy.copy(self)
        other.model = SimpleNamespace(lights={"sun": 1.0})
        return Yard.observe(other)


@breaks("writes_act")
class EchoesItsLimit(Yard):
    def get_actuator_limit(self, name):
        return {"motor": getattr(self.model, "noted", 8.0)}[name]

    def scale_actuator(self, name, factor):
        self.model.noted = self.get_actuator_limit(name) * factor


@breaks("writes_act")
class EchoesItsMass(Yard):
    def get_body_mass(self, name):
        return vars(self.model).get(name, self.model.mass[name])

    def set_body_mass(self, name, mass):
        self.get_body_mass(name)
        setattr(self.model, name, mass)


@breaks("parameters_apply")
class KeepsTheBoundsOfTheOldSize(Yard):
    def reach_of(self, ledge):
        return min(ledge, 0.1)


@breaks("the_limit_is_the_one_that_binds")
class ScalesTheLooserLimit(Yard):
    def get_actuator_limit(self, name):
        return {"motor": self.model.limits["force"]}[name]

    def scale_actuator(self, name, factor):
        return self.edit("limits", {"force": self.get_actuator_limit(name) * factor})


@breaks("contacts_use_the_friction")
class TakesTheLargerFriction(Yard):
    def friction_of(self, body):
        return max(super().friction_of(body), 0.5)


@breaks("contacts_use_the_friction")
class TakesTheSmallerFriction(Yard):
    def friction_of(self, body):
        return min(super().friction_of(body), 0.5)


@breaks("friction_is_not_masked")
class LetsAWrittenBodyOutrankTheFloor(Plain):
    def friction_of(self, body):
        return vars(self.model).get(body, super().friction_of(body))

    def set_friction(self, name, friction):
        super().set_friction(name, friction)
        setattr(self.model, name, friction[0])


@breaks("frictions_scale_together")
class ScalesASharedContactTwice(Yard):
    def scale_friction(self, names, factor):
        for name in names:
            super().scale_friction([name], factor)


@breaks("added_mass_weighs")
class CompensatesAddedWeight(Yard):
    def weight(self, body):
        return super().weight(body) * (body != "box")


@breaks("writes_wake_resting_bodies")
class LetsALiftedBodySleepOn(Yard):
    def wake(self):
        pass


@breaks("poses_are_current")
class ReadsThePoseOfBeforeTheStep(Yard):
    def reset(self, start):
        super().reset(start)
        self.posed = copy.deepcopy(self.at)

    def step(self, action, observe):
        self.posed = copy.deepcopy(self.at)
        return super().step(action, observe)

    def get_body_pose(self, name):
        return [self.posed[name][0], 0.0, self.posed[name][1]]

    def set_body_pose(self, name, pose):
        super().set_body_pose(name, pose)
        self.posed[name] = self.at[name].copy()


@breaks("writes_are_taken_back")
class TakesBackOnlyWhatItsGetterShows(Yard):
    def weight(self, body):
        return GRAVITY * vars(self.model).get(body, 1.0)

    def set_body_mass(self, name, mass):
        undo = super().set_body_mass(name, mass)
        setattr(self.model, name, mass)
        return undo


@breaks("writes_are_taken_back")
class TakesAScalingBackRoughly(Yard):
    def scale_friction(self, names, factor):
        super().scale_friction(names, factor)
        return lambda: Yard.scale_friction(self, names, 1.000001 / factor)


@breaks("lights_are_all_listed")
class LeavesItsHeadlightOut(Yard):
    def scene_capabilities(self, scene):
        return super().scene_capabilities(scene) | {"lights": {"sun": {}}}
