"""A test double with every primitive, and copies of it that are each wrong in one realistic way."""

import copy
import itertools
from types import SimpleNamespace

import attrs
import numpy as np

from refractal import ActionSpec, Adapter, BatchAdapter, BatchReport, RefractalError, StepReport

BODIES = ("sled", "crate")
SCENARIOS = [{"x": 0.0, "load": 1.0}, {"x": 0.4, "load": 2.0}]


class Sled(Adapter):
    """Two bodies on a line. The motor drives the sled, and the winch, with no limit, the crate."""

    action_spec = ActionSpec(2, low=(-3.0, -1.0), high=(3.0, 1.0))
    transform_observation = True

    def reset(self, start):
        params = self.checked(dict(start.params))
        self.sim = SimpleNamespace(
            x={"sled": params["x"] + self.jitter(start), "crate": 1.0},
            v=dict.fromkeys(BODIES, 0.0),
            mass={"sled": params["load"], "crate": 1.0},
            drag=dict.fromkeys(BODIES, 0.5),
            wrench={body: [0.0] * 6 for body in BODIES},
            limit={"motor": 2.0, "winch": 0.0},
            limited={"motor": True, "winch": False},
        )

    def checked(self, params):
        if params.keys() != {"x", "load"}:
            raise KeyError(params)
        return params

    def jitter(self, start):
        return start.rng.normal(0, 0.01)

    @property
    def model(self):
        """What the primitives address."""
        return self.sim

    def step(self, action, observe):
        sim = self.sim
        drive = np.clip(action[0], -sim.limit["motor"], sim.limit["motor"]), action[1]
        for body, force in zip(BODIES, drive, strict=True):
            total = force + sim.wrench[body][0] - sim.drag[body] * sim.v[body]
            sim.v[body] += 0.1 * total / sim.mass[body]
            sim.x[body] += 0.1 * sim.v[body]
        return self.health()

    def health(self):
        return StepReport(diverged=bool(np.abs(self.state()).max() > 1e10))

    def state(self):
        return np.array([*self.sim.x.values(), *self.sim.v.values()])

    def observe(self):
        return {"states": self.states("metres"), "images": {"top": self.image()}}

    def states(self, unit):
        return self.state() * {"metres": 1.0, "feet": 3.28}[unit]

    def image(self):
        shades = [int(1000 * x) % 256 for x in self.sim.x.values()]
        return np.array([[[shade] * 3 for shade in shades]], np.uint8)

    def alternative(self, kind, name):
        return {"state": self.states}[kind](name)

    def scene_capabilities(self, scene):
        return {
            "actuators": {name: {"force_limited": on} for name, on in self.sim.limited.items()},
            "bodies": {name: {} for name in BODIES},
            "alternatives": {"state": ["metres", "feet"]},
        }

    def put(self, table, name, value):
        if name not in table:
            raise KeyError(name)
        table[name] = value

    def get_actuator_limit(self, name):
        return self.model.limit[name] if self.model.limited[name] else None

    def scale_actuator(self, name, factor):
        self.model.limit[name] *= factor

    def get_body_pose(self, name):
        return [self.sim.x[name], 0.0, 0.0]

    def set_body_pose(self, name, pose):
        self.put(self.sim.x, name, pose[0])

    def get_applied_wrench(self, name):
        return self.model.wrench[name]

    def apply_force(self, name, wrench):
        self.put(self.model.wrench, name, list(wrench))

    def get_body_mass(self, name):
        return self.model.mass[name]

    def set_body_mass(self, name, mass):
        self.put(self.model.mass, name, mass)

    def get_friction(self, name):
        return [self.model.drag[name]]

    def set_friction(self, name, friction):
        self.put(self.model.drag, name, friction[0])


class Sleds(BatchAdapter):
    action_spec = Sled.action_spec

    def __init__(self, placement):
        self.width = placement.width
        self.sleds = [Sled() for _ in range(self.width)]

    def reset_batch(self, lanes, starts):
        for lane, start in zip(lanes, starts, strict=True):
            self.sleds[lane].reset(start)

    def observe_batch(self, lanes):
        images = np.array([self.sleds[lane].image() for lane in lanes])
        return {"states": self.state_batch(lanes), "images": {"top": images}}

    def step_batch(self, actions, live, observe):
        each = zip(self.sleds, actions, live, observe, strict=True)
        return BatchReport(
            diverged=np.array([on and s.step(a, seen).diverged for s, a, on, seen in each])
        )

    def state_batch(self, lanes):
        return np.array([self.sleds[lane].state() for lane in lanes])

    def lane(self, index):
        return self.sleds[index]

    def get_body_pose_batch(self, name):
        begun = [sled for sled in self.sleds if hasattr(sled, "sim")]
        return np.array([(s if s in begun else begun[0]).get_body_pose(name) for s in self.sleds])


# Unusual, and right: the rules that do not apply to each.
SOUND = {}


def sound(*skipped):
    return lambda cls: SOUND.update({cls: skipped}) or cls


@sound()
class RendersOnRequest(Sled):
    def reset(self, start):
        super().reset(start)
        self.drawing = True

    def step(self, action, observe):
        self.drawing = observe
        return super().step(action, observe)

    def image(self):
        return super().image() * self.drawing


@sound()
class EndsAfterOneStep(Sled):
    def reset(self, start):
        super().reset(start)
        self.sim.v = dict.fromkeys(BODIES, 0.1)

    def health(self):
        return StepReport(terminated=True, diverged=super().health().diverged)


@sound("lanes_are_independent")
class RefusesASecondWorld(Sled):
    opened = set()  # noqa: RUF012

    def __init__(self):
        if self.opened:
            raise RefractalError("one is open already")
        self.opened.add(self)

    def close(self):
        self.opened.clear()


@sound("lanes_are_independent")
class SaysThatItsWorldsWouldMix(Sled):
    max_envs, shared = 1, SimpleNamespace()
    sim = property(lambda self: self.shared.sim, lambda self, sim: setattr(self.shared, "sim", sim))


@sound()
class IsOneInexactSimulation(Sleds):
    tolerance, opened, noise = 1e-3, set(), np.random.default_rng(0)
    close = RefusesASecondWorld.close

    def __init__(self, placement):
        RefusesASecondWorld.__init__(self)
        super().__init__(placement)

    def step_batch(self, actions, live, observe):
        return super().step_batch(actions + self.noise.normal(0, 1e-9), live, observe)


@sound()
class BoundsItsActionsWithArrays(Sled):
    action_spec = ActionSpec(2, low=np.array([-3.0, 2.0]), high=np.array([3.0, np.inf]))

    def step(self, action, observe):
        assert action[1] >= 2
        return super().step(action, observe)


@sound("divergence_is_reported")
class RefusesAnAbsurdPush(Sled):
    def apply_force(self, name, wrench):
        if max(wrench) > 1e6:
            raise RefractalError("that is more than the solver can take")
        super().apply_force(name, wrench)


@sound()
class MakesItsLanesAtReset(Sleds):
    def __init__(self, placement):
        self.width, self.sleds = placement.width, [None] * placement.width

    def reset_batch(self, lanes, starts):
        for lane in lanes:
            self.sleds[lane] = Sled()
        super().reset_batch(lanes, starts)

    def lane(self, index):
        assert self.sleds[index]
        return self.sleds[index]


@sound()
class SharesAContactAndNamesItsMotorTwice(Sled):
    def scene_capabilities(self, scene):
        found = super().scene_capabilities(scene)
        found["actuators"] |= {name: {"within": ["motor"]} for name in ("rail", "#0")}
        return found | {"geoms": {}, "pairs": {}, "parts": 2}

    def get_actuator_limit(self, name):
        return super().get_actuator_limit("motor" if name in ("rail", "#0") else name)

    def scale_actuator(self, name, factor):
        super().scale_actuator("motor" if name in ("rail", "#0") else name, factor)

    def get_friction(self, name):
        own = super().get_friction(name)
        return own if name == "sled" else list(dict.fromkeys(own + super().get_friction("sled")))

    def set_friction(self, name, friction):
        super().set_friction(name, friction)
        if name == "crate":
            super().set_friction("sled", friction[-1:])


# The rule that must be the first to fail, for each broken adapter.
@sound()
class NamesItsArgumentsOtherwise(Sled):
    def apply_force(self, body, push, /, point=None):
        return super().apply_force(body, push)


@sound()
class TakesAwayAnInheritedAbility(Sled):
    get_body_mass = set_body_mass = None


BROKEN = {}


def breaks(rule):
    return lambda cls: BROKEN.update({cls: rule}) or cls


@breaks("primitives_take_their_arguments")
class RendersWithNoCamera(Sled):
    def render(self):
        return self.image()


@breaks("primitives_take_their_arguments")
class NeedsAPointToPushAt(Sled):
    def apply_force(self, name, wrench, point):
        super().apply_force(name, wrench)


@breaks("writes_act_after_a_reset")
class CachesItsModel(Sled):
    @property
    def model(self):
        return self.__dict__.setdefault("first", self.sim)


@breaks("a_zero_limit_is_a_limit")
class InfersTheLimitFromItsRange(Sled):
    def get_actuator_limit(self, name):
        return self.sim.limit[name] or None


@breaks("scalings_multiply")
class ScalesTheDeclaredLimit(Sled):
    def scale_actuator(self, name, factor):
        self.sim.limit[name] = {"motor": 2.0, "winch": 0.0}[name] * factor


@breaks("the_observation_is_finished")
class HooksBeforeItsTransforms(Sled):
    def observe(self):
        raw = super().observe()
        return raw | {"states": (raw["states"] - 0.5) / 2}


@breaks("alternatives_keep_their_type")
class BuildsAlternativesInSinglePrecision(Sled):
    def alternative(self, kind, name):
        return super().alternative(kind, name).astype(np.float32)


@breaks("reset_forgets")
class KeepsItsVelocity(Sled):
    def reset(self, start):
        earlier = getattr(self, "sim", None)
        super().reset(start)
        if earlier:
            self.sim.v = earlier.v


@breaks("reset_forgets")
class KeepsAScaledLimit(Sled):
    def reset(self, start):
        earlier = getattr(self, "sim", None)
        super().reset(start)
        if earlier:
            self.sim.limit = earlier.limit


@breaks("nothing_accumulates")
class SlowsDownAsObjectsPileUp(Sled):
    resets = 0

    def reset(self, start):
        super().reset(start)
        self.resets += 1
        self.sim.drag["crate"] += self.resets // 90


@breaks("parameters_apply")
class IgnoresAParameter(Sled):
    def checked(self, params):
        return super().checked(params) | {"load": 1.0}


@breaks("parameters_apply")
class AcceptsAnyParameter(Sled):
    def checked(self, params):
        return params


@breaks("first_frame_is_fresh")
class ShowsTheLastEpisodesFrame(Sled):
    shown = None

    def step(self, action, observe):
        report = super().step(action, observe)
        self.shown = super().image()
        return report

    def image(self):
        return super().image() if self.shown is None else self.shown.copy()


@breaks("displacements_show_at_once")
class RendersOnlyWhenItSteps(ShowsTheLastEpisodesFrame):
    def reset(self, start):
        super().reset(start)
        self.shown = Sled.image(self)


@breaks("own_randomness")
class UsesTheGlobalGenerator(Sled):
    def jitter(self, start):
        return np.random.normal(0, 0.01)


@breaks("repeatable")
class ClaimsToBeExact(Sled):
    noise = itertools.count()

    def jitter(self, start):
        return 1e-9 * next(self.noise)


@breaks("lanes_are_independent")
class SharesOneModelAmongLanes(Sleds):
    def reset_batch(self, lanes, starts):
        super().reset_batch(lanes, starts)
        for sled in self.sleds:
            if hasattr(sled, "sim"):
                sled.sim.limit = self.sleds[lanes[0]].sim.limit


@breaks("lanes_are_independent")
class KeepsItsWorldOnTheClass(SaysThatItsWorldsWouldMix):
    max_envs = None


@breaks("writes_read_back")
class LetsTheEngineClearItsForces(Sled):
    def step(self, action, observe):
        report = super().step(action, observe)
        self.sim.wrench = {body: [0.0] * 6 for body in BODIES}
        return report


@breaks("writes_touch_only_their_target")
class ScalesEveryMass(Sled):
    def set_body_mass(self, name, mass):
        factor = mass / self.sim.mass[name]
        self.sim.mass = {body: old * factor for body, old in self.sim.mass.items()}


@breaks("unknown_names_raise")
class TakesAnUnknownNameForTheLast(Sled):
    def get_body_pose(self, name):
        return super().get_body_pose(name if name in BODIES else BODIES[-1])


@breaks("capabilities_are_true")
class DeclaresEveryActuatorLimited(Sled):
    def scene_capabilities(self, scene):
        return super().scene_capabilities(scene) | {"actuators": {"motor": {}, "winch": {}}}


@breaks("nothing_is_aliased")
class ReusesItsImageBuffer(Sled):
    def image(self):
        buffer = self.__dict__.setdefault("buffer", np.zeros((1, 2, 3), np.uint8))
        buffer[:] = super().image()
        return buffer


@breaks("observations_keep_their_form")
class CastsOnlyAfterAStep(Sled):
    def states(self, unit):
        return super().states(unit).astype("f4" if self.sim.v["sled"] else "f8")


@breaks("looking_changes_nothing")
class SettlesBeforeItRenders(Sled):
    def step(self, action, observe):
        self.sim.v["crate"] *= 0.9 if observe else 1
        return super().step(action, observe)


@breaks("divergence_is_reported")
class RestartsItselfQuietly(Sled):
    def health(self):
        if super().health().diverged:
            self.sim.x, self.sim.v = dict.fromkeys(BODIES, 0.0), dict.fromkeys(BODIES, 0.0)


@breaks("any_order_works")
class LosesPushesWhenAMassIsWritten(Sled):
    def set_body_mass(self, name, mass):
        super().set_body_mass(name, mass)
        self.sim.wrench = {body: [0.0] * 6 for body in BODIES}


@breaks("own_randomness")
class DrawsItsModelWhenItIsMade(Sled):
    def __init__(self):
        self.offset = np.random.normal(0, 0.01)

    def jitter(self, start):
        return self.offset


@breaks("own_randomness")
class DrawsSensorNoiseGlobally(Sled):
    def observe(self):
        return super().observe() | {"depth": np.random.normal(size=2)}


@breaks("nothing_is_aliased")
class KeepsTheActionThatItWasLent(Sled):
    def reset(self, start):
        super().reset(start)
        self.last = np.zeros(2)

    def step(self, action, observe):
        smoothed, self.last = (action + self.last) / 2, action
        return super().step(smoothed, observe)


@breaks("nothing_is_aliased")
class RefillsOneDict(Sled):
    def observe(self):
        held = self.__dict__.setdefault("held", {})
        held.update(super().observe())
        return held


@breaks("reset_forgets")
class StaysSuccessful(Sled):
    won = False

    def health(self):
        self.won |= self.sim.x["sled"] > 0.3
        return StepReport(success=self.won, diverged=super().health().diverged)


@breaks("nothing_accumulates")
class NeverResetsItsTimeLimit(Sled):
    steps = 0

    def health(self):
        self.steps += 1
        return StepReport(terminated=self.steps > 100, diverged=super().health().diverged)


@breaks("first_frame_is_fresh")
class LeavesItsRendererOff(Sled):
    drawing = True

    def step(self, action, observe):
        self.drawing = observe
        return super().step(action, observe)

    def image(self):
        return super().image() * self.drawing


@breaks("first_frame_is_fresh")
class KeepsTheLastInstruction(Sled):
    gives_instruction, told = True, None

    def reset(self, start):
        super().reset(start)
        self.words = f"Pull {start.params['load']} kg."
        self.shown, self.told = self.told or self.words, self.words

    def observe(self):
        return super().observe() | {"task_description": self.shown}


@breaks("parameters_apply")
class IgnoresAParameterAmidNoise(IgnoresAParameter, ClaimsToBeExact):
    tolerance = 1e-4

    def image(self):
        return np.zeros((1, 2, 3), np.uint8)


@breaks("capabilities_are_true")
class GivesAPoseInThePlane(Sled):
    def get_body_pose(self, name):
        return super().get_body_pose(name)[:2]


@breaks("writes_touch_only_their_target")
class PushesTheNextBody(Sled):
    def get_applied_wrench(self, name):
        return super().get_applied_wrench(BODIES[BODIES.index(name) - 1])

    def apply_force(self, name, wrench):
        super().apply_force(BODIES[BODIES.index(name) - 1], wrench)


@breaks("writes_touch_only_their_target")
class ReadsPosesFromACache(Sled):
    def reset(self, start):
        super().reset(start)
        self.places = dict(self.sim.x)

    def get_body_pose(self, name):
        return [self.places[name], 0.0, 0.0]

    def set_body_pose(self, name, pose):
        super().set_body_pose(name, pose)
        self.places[name] = pose[0]


@breaks("lanes_are_independent")
class ResetsABatchFromOneStream(Sleds):
    def reset_batch(self, lanes, starts):
        super().reset_batch(lanes, [attrs.evolve(each, rng=starts[0].rng) for each in starts])


@breaks("lanes_are_independent")
class SelectsLanesWithAMask(Sleds):
    def state_batch(self, lanes):
        return super().state_batch(np.sort(lanes))


@breaks("lanes_are_independent")
class ReportsOnlyLiveLanes(Sleds):
    def step_batch(self, actions, live, observe):
        return BatchReport(diverged=super().step_batch(actions, live, observe).diverged[live])


@breaks("lanes_are_independent")
class DivergesAsAWhole(Sleds):
    def step_batch(self, actions, live, observe):
        diverged = super().step_batch(actions, live, observe).diverged
        return BatchReport(diverged=np.full(self.width, diverged.any()))


@breaks("lanes_are_independent")
class RendersWhenTheFirstLaneAsks(Sleds):
    def __init__(self, placement):
        self.width = placement.width
        self.sleds = [RendersOnRequest() for _ in range(self.width)]

    def step_batch(self, actions, live, observe):
        return super().step_batch(actions, live, np.full(self.width, observe[0]))


@breaks("lanes_are_independent")
class LeavesLaneOriginsInItsPoses(Sleds):
    def get_body_pose_batch(self, name):
        return super().get_body_pose_batch(name) + 2.0 * np.arange(self.width)[:, None]


@breaks("writes_touch_only_their_target")
class PushesTheOtherWay(Sled):
    def get_applied_wrench(self, name):
        return np.negative(super().get_applied_wrench(name))

    def apply_force(self, name, wrench):
        super().apply_force(name, np.negative(wrench))


@breaks("writes_touch_only_their_target")
class SwapsTheAxesOfAPush(Sled):
    def get_applied_wrench(self, name):
        y, x, *rest = super().get_applied_wrench(name)
        return [x, y, *rest]

    def apply_force(self, name, wrench):
        x, y, *rest = wrench
        super().apply_force(name, [y, x, *rest])


@breaks("reset_forgets")
class OverwritesItsDefaults(Sled):
    def __init__(self):
        self.defaults = {"x": 0.0, "load": 1.0}

    def checked(self, params):
        self.defaults |= params
        return super().checked(self.defaults)


@breaks("first_frame_is_fresh")
class ObservesOnlyAtReset(Sled):
    def reset(self, start):
        super().reset(start)
        self.seen = super().observe()

    def observe(self):
        return copy.deepcopy(self.seen)


@breaks("capabilities_are_true")
class MisspellsAFact(Sled):
    def scene_capabilities(self, scene):
        bodies = {"sled": {}, "crate": {"moveable": False}}
        return super().scene_capabilities(scene) | {"bodies": bodies}
