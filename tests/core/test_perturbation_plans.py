"""What `plan` refuses, from the capabilities that `build` records."""

import pytest

import refractal
from refractal import RefractalError

ADAPTERS = """
from toy_engine import Rail

class Blind(Rail):
    transform_observation = False
    alternative = get_body_mass = None

    def observe(self):
        return {"states": self.state(), "images": {}}

class Mute(Rail):
    def scene_capabilities(self, scene):
        raise OSError("no display")

class Silent(Rail):
    scene_capabilities = None
"""


def perturb(toy, effect, target=None, at_step=0, until_step=None, **args):
    written = {"type": effect, "target": target, "at_step": at_step, "until_step": until_step}
    toy.sets[0]["perturbations"] = [
        {k: v for k, v in written.items() if v is not None} | {"args": args}
    ]


def use(toy, adapter):
    toy.file("adapters.py", ADAPTERS)
    toy.scene["adapter"] = f"adapters:{adapter}"


def refusal(toy):
    with pytest.raises(RefractalError) as caught:
        toy.plan()
    assert "scenario_sets.0.perturbations" in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("effect", "target", "options", "words"),
    [
        ("scale_actuater", "motor", {"factor": 0.5}, "did you mean scale_actuator?"),
        ("scale_actuator", "motor", {"facter": 0.5}, "did you mean factor?"),
        ("scale_actuator", "moter", {"factor": 0.5}, "no actuator moter; did you mean motor?"),
        ("scale_actuator", None, {"factor": 0.5}, "it needs a target"),
        ("scale_actuator", "spare", {"factor": 0.5}, "do nothing; these would do: motor"),
        ("scale_actuator", "motor", {"factor": -1}, "factor must be 0 or more"),
        ("scale_actuator", "motor", {"factor": "half"}, "factor must be a number"),
        ("scale_actuator", "motor", {"factor": 0, "until_step": 3}, "0 has no inverse"),
        ("scale_actuator", "motor", {"factor": 2, "at_step": 12}, "ends with step 11"),
        ("scale_mass", "puck", {"factor": 0}, "a body needs mass"),
        (
            "displace_body",
            "goal",
            {"delta": [1, 0, 0]},
            "goal cannot be moved; these would do: puck",
        ),
        ("displace_body", "puck", {"delta": [1, 0, 0], "until_step": 3}, "cannot end"),
        ("apply_force", "puck", {"wrench": [1, 0]}, "a list of 3 or 6 numbers"),
        ("move_camera", "front", {}, "it needs delta, rotate or both"),
        ("drop_observation", "state", {}, "did you mean states?"),
        ("drop_observation", "images.frnt", {}, "did you mean images.front?"),
        ("drop_observation", None, {}, "it needs a target"),
        ("drop_observation", "front", {"fill": 256}, "fill must be 255 or less"),
        ("noise_observation", "task_description", {"std": 1}, "cannot act on task_description"),
        ("substitute_observation", None, {"kind": "state", "name": "goalpuck"}, "mean goal_puck?"),
        ("delay_action", None, {"steps": 1.5}, "steps must be a whole number"),
        ("noise_action", "moter", {"std": 1}, "no part named moter; did you mean motor?"),
    ],
)
def test_a_perturbation_that_cannot_happen_is_refused(toy, effect, target, options, words):
    toy.scene["adapter_args"] = {"cameras": ["front"]}
    perturb(toy, effect, target, **options)
    assert words in refusal(toy)


@pytest.mark.parametrize(
    ("effect", "target", "args", "words"),
    [
        ("scale_mass", "puck", {"factor": 2}, "lacks get_body_mass"),
        ("drop_observation", "states", {}, "lacks transform_observation"),
        ("substitute_observation", None, {"kind": "state", "name": "x"}, "and alternative"),
        ("scale_light", "lamp", {"factor": 2}, "renders no camera"),
    ],
)
def test_what_the_adapter_lacks_is_named(toy, effect, target, args, words):
    use(toy, "Blind")
    perturb(toy, effect, target, **args)
    assert words in refusal(toy)


def test_the_last_step_and_a_lasting_factor_of_zero_are_allowed(toy):
    perturb(toy, "scale_actuator", "motor", at_step=11, factor=0)
    assert toy.plan().episode_count == 40


def test_a_probe_that_fails_only_warns_until_the_scene_is_perturbed(toy, caplog):
    use(toy, "Mute")
    assert toy.plan().episode_count == 40
    assert "no display" in caplog.text
    perturb(toy, "scale_actuator", "motor", factor=0.5)
    assert "was never recorded" in refusal(toy)


def test_without_a_probe_only_world_effects_are_refused(toy):
    use(toy, "Silent")
    perturb(toy, "drop_observation", "states")
    assert toy.plan().episode_count == 40
    perturb(toy, "scale_actuator", "motor", factor=0.5)
    assert "has no scene_capabilities" in refusal(toy)


def test_a_perturbed_catalog_is_not_planned_without_a_lock(toy):
    perturb(toy, "scale_actuator", "motor", factor=0.5)
    with pytest.raises(RefractalError, match="refractal build"):
        refractal.make_plan(toy.write())


def test_capabilities_stay_out_of_identity(toy, monkeypatch):
    perturb(toy, "scale_actuator", "motor", factor=0.5)
    before, lock = toy.plan().plan_id, (toy.root / "build.lock").read_text()
    fewer = {"actuators": {"motor": {"force_limited": True}}}
    monkeypatch.setattr("toy_engine.Rail.scene_capabilities", lambda self, scene: fewer)
    assert toy.plan().plan_id == before
    assert (toy.root / "build.lock").read_text() != lock


def test_a_neutral_level_gets_a_warning(toy, caplog):
    perturb(toy, "scale_actuator", "motor", factor=1)
    toy.plan()
    assert caplog.text.count("factor 1 does nothing") == 1


def test_a_camera_that_one_checkpoint_is_never_sent_gets_a_warning(toy, caplog):
    toy.scene["adapter_args"] = {"cameras": ["front", "wrist"]}
    toy.checkpoints[1]["interface"] = {"cameras": ["front"]}
    perturb(toy, "drop_observation", "images.wrist")
    toy.plan()
    assert "checkpoint new is never sent wrist" in caplog.text
    assert "checkpoint old" not in caplog.text


@pytest.mark.parametrize(
    ("effect", "target", "args", "sent", "image"),
    [
        ("move_camera", "wrist", {"delta": [0, 0, 1]}, ["front"], "wrist"),
        ("drop_observation", "images.wrist", {}, ["front"], "wrist"),
        ("drop_observation", "images", {}, [], "an image"),
        ("scale_light", "lamp", {"factor": 0.5}, [], "an image"),
    ],
)
def test_a_look_that_no_checkpoint_is_sent_is_refused(toy, effect, target, args, sent, image):
    toy.scene["adapter_args"] = {"cameras": ["front", "wrist"]}
    perturb(toy, effect, target, **args)
    toy.checkpoints[0]["interface"] = {"cameras": sent}
    toy.plan()
    toy.checkpoints[1]["interface"] = {"cameras": sent}
    with pytest.raises(RefractalError, match=f"no checkpoint is sent {image}"):
        toy.plan()


LENIENT = """
import attrs
from toy_engine import Rail

class Lenient(Rail):
    def reset(self, start):
        super().reset(attrs.evolve(start, params={}))
"""


@pytest.mark.parametrize(("key", "sent"), [("wrist.fovy", ["front"]), ("lamp.intensity", [])])
def test_scenarios_may_differ_in_a_look_only_if_some_checkpoint_sees_it(toy, key, sent):
    toy.file("lenient.py", LENIENT)
    toy.scene.update(adapter="lenient:Lenient", adapter_args={"cameras": ["front", "wrist"]})
    toy.sets[0]["params"][key] = {"choices": [30, 60]}
    toy.checkpoints[0]["interface"] = {"cameras": sent}
    toy.plan()
    toy.checkpoints[1]["interface"] = {"cameras": sent}
    with pytest.raises(RefractalError, match=f"params: {key} varies, but no checkpoint"):
        toy.plan()
    toy.sets[0]["params"][key] = {"value": 30}
    toy.plan()


TILTING = """
from refractal import Declaration, WorldEffect, hookimpl

class Tilt(WorldEffect):
    primitives = ("tilt",)
    read = lambda self, world: [getattr(world, "angle", 0.0)]
    start = lambda self, context: context.world.tilt()

@hookimpl
def refractal_effects():
    return [Declaration("tilt", "tilting:Tilt")]
"""


def test_a_plugin_s_effect_may_need_a_primitive_of_its_own(toy, install_plugin):
    toy.build()
    install_plugin("tilting", TILTING)
    perturb(toy, "tilt", "puck")
    toy.write()
    with pytest.raises(RefractalError, match="has no attribute 'tilt'"):
        refractal.run_plan(refractal.make_plan(toy.root), jobs=1)
    assert "lacks tilt" in refusal(toy)
    tilts = "class Tilts(Rail):\n    def tilt(self):\n        self.angle = 1.0\n"
    toy.file("adapters.py", ADAPTERS + tilts)
    toy.scene["adapter"] = "adapters:Tilts"
    assert toy.plan().episode_count == 40
