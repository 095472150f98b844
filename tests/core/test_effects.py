"""Each built-in effect, against values worked out by hand on the toy engine."""

import copy
import math

import numpy as np
import pytest
from toy_bench import Logged, Recorder, at, column, play, play_all, rail

from refractal import Interface
from refractal.loop.lift import Lifted

HALF = math.sqrt(0.5)


def watch(*perturbations, chunk=None, **options):
    """What the policy was sent, by step."""
    outcome = play(*perturbations, policy=(policy := Recorder(chunk=chunk)), **options)
    assert outcome.ending.detail is None
    return policy.seen[0]


def pucks(seen):
    return pytest.approx([observation["states"][0] for observation in seen.values()])


def applied(*perturbations, **options):
    play(*perturbations, world=(world := rail()), **options)
    return np.array(world.actions)


@pytest.mark.parametrize(
    ("effect", "field", "target", "args", "expected"),
    [
        ("scale_actuator", "limit", "motor", {"factor": 0.5}, 0.125),
        ("displace_body", "x", "puck", {"delta": [0.5, 0, 0]}, 0.5),
        ("apply_force", "wrench", "puck", {"wrench": [1, 2, 3]}, [1, 2, 3, 0, 0, 0]),
        ("apply_force", "wrench", "goal", {"wrench": [0, 0, 0, 4, 5, 6]}, [0, 0, 0, 4, 5, 6]),
        ("scale_mass", "mass", "puck", {"factor": 2}, 0.6),
        ("scale_friction", "friction", "puck", {"factor": 0.5}, [0.35, 0.45]),
        ("scale_light", "light", "lamp", {"factor": 0}, 0),
        ("move_camera", "camera", "front", {"delta": [1, 0, 1]}, [1, 0, 2, 1, 0, 0, 0]),
        (
            "move_camera",
            "camera",
            "wrist",
            {"rotate": [0, 0, math.pi / 2]},
            [0, 0, 1, HALF, 0, 0, HALF],
        ),
    ],
)
def test_a_world_effect_changes_its_target_and_nothing_else(effect, field, target, args, expected):
    play(at(0, effect, target, **args), world=(world := rail()), steps=1)
    play(world=(plain := rail()), steps=1)
    found, untouched = vars(world.models[0]), vars(plain.models[0])
    assert found[field].pop(target) == pytest.approx(expected)
    del untouched[field][target]
    assert found == untouched


def test_a_push_adds_to_the_wrench_that_is_there_and_leaves_it_at_the_end():
    class Windy(Logged):
        def reset(self, start):
            super().reset(start)
            self.model.wrench["puck"][0] = 0.1

    play(at(1, "apply_force", "puck", until=2, wrench=[0.2, 0, 0]), world=(world := rail(Windy)))
    assert [model.wrench["puck"][0] for model in world.models[:3]] == [0.1, 0.1 + 0.2, 0.1]


def test_two_turns_of_a_camera_compose_in_its_mount_frame():
    about_x, about_z = ([math.pi / 2 * (i == axis) for i in range(3)] for axis in (0, 2))
    turns = [at(0, "move_camera", "front", rotate=each) for each in (about_x, about_z)]
    # A quarter turn about x and then one about z is a third of a turn about (1, 1, 1).
    assert play(*turns).receipts[1]["after"][3:] == pytest.approx([0.5] * 4)


def test_the_observation_of_the_same_step_shows_a_displacement():
    seen = watch(at(2, "displace_body", "puck", delta=[1, 0, 0]), steps=4)
    assert pucks(seen) == [0, 0.1, 1.2, 1.3]
    assert seen[2]["images"]["front"][0, 0, 0] == 160


@pytest.mark.parametrize(
    ("target", "fill", "change"),
    [
        ("states", None, lambda o: o["states"].fill(0)),
        ("states", -1.5, lambda o: o["states"].fill(-1.5)),
        ("images.wrist", 255, lambda o: o["images"]["wrist"].fill(255)),
        ("wrist", None, lambda o: o["images"]["wrist"].fill(0)),
        ("images", 7, lambda o: [image.fill(7) for image in o["images"].values()]),
        ("task_description", None, lambda o: o.update(task_description="")),
    ],
)
def test_dropping_blanks_one_field_for_the_window(target, fill, change):
    expected = copy.deepcopy(watch())
    change(expected[1])
    change(expected[2])
    seen = watch(at(1, "drop_observation", target, until=3, fill=fill))
    np.testing.assert_equal(seen, expected)
    assert (seen[1]["images"]["wrist"].dtype, seen[1]["states"].dtype) == ("uint8", "float64")


def test_a_substitute_is_what_the_adapter_builds():
    seen = watch(at(1, "substitute_observation", kind="state", name="goal_puck"), steps=2)
    assert [observation["states"].tolist() for observation in seen.values()] == [[0, 1], [1, 0.1]]


def test_a_substituted_image_is_resized_as_the_checkpoint_s_own_are():
    class Swapping(Logged):
        def alternative(self, kind, name):
            return self.observe()["images"][name] if kind == "camera" else self.state()

    interface = Interface(image_size=(12, 12), resize="pad")
    swap = at(0, "substitute_observation", "front", kind="camera", name="wrist")
    images = watch(swap, world=rail(Swapping), interface=interface, steps=1)[0]["images"]
    assert images["front"].shape == (12, 12, 3)
    np.testing.assert_equal(images["front"], images["wrist"])


def test_noise_has_the_spread_asked_for():
    seen = watch(at(0, "noise_observation", "states", std=0.3), steps=500)
    errors = [observation["states"][1] - 1 for observation in seen.values()]
    assert (np.mean(errors), np.std(errors)) == pytest.approx((0, 0.3), abs=0.04)


def test_image_noise_saturates_and_does_not_wrap():
    image = watch(at(0, "noise_observation", "front", std=1e7), steps=1)[0]["images"]["front"]
    assert set(image.ravel().tolist()) == {0, 255}


@pytest.mark.parametrize(
    ("perturbation", "chunk", "expected"),
    [
        (at(0, "delay_observation", "states", steps=2), None, [0, 0, 0, 1, 2, 3, 4]),
        (at(3, "delay_observation", "states", until=5, steps=2), None, [0, 1, 2, 1, 2, 5, 6]),
        (at(0, "delay_observation", "states", steps=1), 3, [0, 2, 5]),
        (at(3, "freeze_observation", "states", until=5), None, [0, 1, 2, 2, 2, 5, 6]),
        (at(0, "freeze_observation", "states"), None, [0] * 7),
        (at(2, "freeze_observation", "states"), 3, [0, 1, 1]),
    ],
)
def test_delay_and_freeze_count_steps_and_not_requests(perturbation, chunk, expected):
    assert pucks(watch(perturbation, chunk=chunk, steps=7)) == [step / 10 for step in expected]


def test_only_an_effect_that_needs_every_frame_has_them_rendered():
    class Told(Logged):
        def step(self, action, observe):
            told.append(observe)
            return super().step(action, observe)

    told = []
    watch(at(0, "noise_observation", "states", std=1), chunk=3, world=rail(Told), steps=3)
    watch(at(0, "delay_observation", "states", steps=9), chunk=3, world=rail(Told), steps=4)
    assert told == [False, False, True] + [True] * 4


def test_an_occlusion_covers_its_share_at_the_place_asked_for():
    seen = watch(at(0, "occlude_image", "front", fraction=0.25, center=[1, 0], fill=9), steps=1)
    expected = np.full((4, 6, 3), 100)
    expected[:2, 3:] = 9
    np.testing.assert_equal(seen[0]["images"], {"front": expected, "wrist": 101})


def test_a_random_occlusion_stays_put_and_differs_between_episodes():
    lists = [[at(0, "occlude_image", fraction=0.25)]] * 8
    play_all(Lifted([rail()]), lists, policy := Recorder())
    places = [
        {(observation["images"]["front"] == 0).tobytes() for observation in episode.values()}
        for episode in policy.seen.values()
    ]
    assert [len(each) for each in places] == [1] * 8
    assert len(set.union(*places)) > 1


def test_a_reworded_instruction_reaches_the_policy_both_ways():
    reword = at(1, "reword_instruction", until=2, text="Please: {instruction}")
    play(reword, policy=(policy := Recorder()), steps=3)
    expected = ["Push.", "Please: Push.", "Push."]
    assert [o["task_description"] for o in policy.seen[0].values()] == expected
    assert list(policy.instructions.values()) == expected


def test_a_delayed_action_is_an_earlier_one_or_zeros():
    assert applied(at(0, "delay_action", steps=2))[:, 1].tolist() == [0, 0, 1, 2, 3, 4]
    assert applied(at(3, "delay_action", until=5, steps=2))[:, 1].tolist() == [1, 2, 3, 2, 3, 6]


def test_action_noise_is_on_the_part_named_and_new_on_each_step_of_a_chunk():
    noise = at(0, "noise_action", "motor", std=0.02)
    actions = applied(noise, policy=Recorder(chunk=500), steps=500)
    assert (actions[:, 0].mean(), actions[:, 0].std()) == pytest.approx((0.1, 0.02), abs=0.003)
    assert set(actions[:, 1]) == {1}


@pytest.mark.parametrize("chunk", [None, 2])
@pytest.mark.parametrize(
    "other",
    [
        at(0, "noise_observation", "front", std=5),
        at(0, "occlude_image", fraction=0.5),
        at(0, "noise_action", "spare", std=1),
        at(0, "delay_observation", "front", steps=1),
    ],
    ids=lambda other: other.type,
)
def test_turning_one_effect_on_moves_no_other_draw(other, chunk):
    class Dicing(Recorder):
        def act(self, observation, episode):
            draws.append((episode.rng.random(), *observation["states"]))
            return super().act(observation, episode)

    draws, noise = [], at(0, "noise_observation", "states", std=0.1)
    for each in ([noise], [other, noise]):
        outcome = play(*each, policy=Dicing(chunk=chunk), params=lambda _: {"jitter": 1})
        assert set(column(outcome, "status")) == {"fired"}
    assert draws[: len(draws) // 2] == draws[len(draws) // 2 :]


def test_arms_with_different_chunks_meet_the_same_noise_on_a_step():
    noise = at(0, "noise_observation", "states", std=0.1)
    every, third = watch(noise), watch(noise, chunk=3)
    np.testing.assert_equal(third, {0: every[0], 3: every[3]})


def test_two_like_noises_are_drawn_apart():
    noise = at(0, "noise_observation", "states", std=0.3)
    errors = [o["states"][1] - 1 for o in watch(noise, noise, steps=400).values()]
    assert np.std(errors) == pytest.approx(0.3 * math.sqrt(2), abs=0.05)
