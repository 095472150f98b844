"""When perturbations start and end, and what they leave behind."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_bench import BatchRecorder, Logged, Recorder, at, column, play, play_all, rail, rails

from refractal.loop.lift import Lifted


def limits(world):
    return [model.limit["motor"] for model in world.models]


def test_a_window_covers_its_first_step_and_not_its_last():
    outcome = play(at(2, "scale_actuator", "motor", until=4, factor=0.5), world=(world := rail()))
    assert limits(world) == [0.25, 0.25, 0.125, 0.125, 0.25, 0.25]
    assert column(outcome, "event", "at_step", "fired_step", "before", "after") == [
        ("start", 2, 2, [0.25], [0.125]),
        ("end", 4, 4, [0.125], [0.25]),
    ]


def test_two_scalings_multiply_and_ending_one_leaves_the_other():
    first = at(1, "scale_actuator", "motor", until=3, factor=0.5)
    play(first, at(2, "scale_actuator", "motor", until=5, factor=0.25), world=(world := rail()))
    assert limits(world) == [0.25, 1 / 8, 1 / 32, 1 / 16, 1 / 16, 0.25]


def test_on_one_step_an_end_comes_before_a_start_however_they_are_written():
    later = at(2, "scale_actuator", "motor", factor=4)
    outcome = play(later, at(0, "scale_actuator", "motor", until=2, factor=0.5))
    assert column(outcome, "before", "after")[::2] == [([0.25], [1.0]), ([0.125], [0.25])]


def test_starts_go_in_the_order_written_and_ends_in_reverse():
    outcome = play(*(at(1, "scale_actuator", "motor", until=2, factor=f) for f in (2, 8)))
    assert column(outcome, "after") == [[0.5], [0.25], [4.0], [0.5]]


def test_a_window_may_end_under_a_factor_of_zero():
    window = at(0, "scale_actuator", "motor", until=3, factor=0.5)
    outcome = play(window, at(1, "scale_actuator", "motor", factor=0), world=(world := rail()))
    assert limits(world) == [0.125, 0, 0, 0, 0, 0]
    assert column(outcome, "status") == ["fired"] * 3


def test_an_event_that_never_fired_says_why_and_the_episode_counts():
    outcome = play(
        at(1, "scale_mass", "puck", until=4, factor=2),
        at(3, "drop_observation", "states"),
        params=lambda _: {"terminate_at": 3},
    )
    missed = ("not_reached", None, "the episode ended after 3 steps")
    assert column(outcome, "status", "fired_step", "reason") == [("fired", 1, None), missed, missed]
    assert outcome.verdict(None) == (False, "terminated")


def test_an_event_that_one_episode_never_reached_does_not_fire_in_the_next():
    lists = [[at(4, "displace_body", "puck", delta=[5, 0, 0])], []]
    _, second = play_all(
        Lifted([rail()]), lists, params=lambda seed: {"terminate_at": 2 + seed * 9}
    )
    assert second.final_state[0] == pytest.approx(0.6)


def test_the_second_episode_is_perturbed_though_reset_replaces_the_model():
    world, models = rail(), []

    class Watcher(Recorder):
        def act(self, observation, episode):
            models.append((world.model, world.model.limit["motor"]))
            return super().act(observation, episode)

    weaken = [at(2, "scale_actuator", "motor", factor=0.25)]
    play_all(Lifted([world]), [weaken, weaken], Watcher(), steps=4)
    assert [limit for _, limit in models] == [0.25, 0.25, 0.0625, 0.0625] * 2
    assert models[0][0] is not models[4][0]


def test_an_adapter_that_keeps_a_handle_is_refused_in_the_second_episode():
    class Stale(Logged):
        def scale_actuator(self, name, factor):
            vars(self).setdefault("handle", self.model).limit[name] *= factor

    weaken = [at(0, "scale_actuator", "motor", factor=0.5)]
    outcomes = play_all(Lifted([rail(Stale)]), [weaken, weaken])
    assert [outcome.ending.cause for outcome in outcomes] == ["timeout", "refused"]


MIXED = [
    [at(1, "scale_actuator", "motor", until=3, factor=0.2)],
    [],
    [at(0, "noise_observation", "states", std=0.1), at(2, "noise_action", std=0.01)],
    [at(2, "delay_observation", "images.front", steps=2), at(1, "delay_action", steps=1)],
    [at(0, "scale_mass", "puck", factor=1)],
    [at(1, "reword_instruction", text="Shove."), at(2, "displace_body", "puck", delta=[1, 0, 0])],
    [at(1, "freeze_observation", "states", until=5), at(0, "occlude_image", fraction=0.3)],
    [at(0, "substitute_observation", kind="state", name="goal_puck")],
    [at(0, "substitute_observation", kind="state", name="float32")],
    [at(3, "apply_force", "puck", until=6, wrench=[0.5, 0, 0])],
    [],
]


def play_mixed(worlds, policy):
    outcomes = play_all(worlds, MIXED, policy, 8, lambda seed: {"terminate_at": 5 + seed % 5})
    rows = [(o.ending, o.receipts, np.asarray(o.final_state).tolist()) for o in outcomes]
    return rows, policy.seen, policy.instructions


@pytest.mark.parametrize("chunk", [None, 3])
@pytest.mark.parametrize("policy", [Recorder, BatchRecorder])
@pytest.mark.parametrize("form", [lambda n: Lifted([rail() for _ in range(n)]), rails])
@pytest.mark.parametrize("width", [1, 4])
def test_width_and_form_change_no_receipt_and_no_byte(width, form, policy, chunk):
    expected = play_mixed(Lifted([rail()]), Recorder(chunk=chunk))
    refused = [i for i, (ending, *_) in enumerate(expected[0]) if ending.detail]
    assert refused == [4, 8]
    found = play_mixed(form(width), policy(chunk=chunk))
    assert found[0] == expected[0]
    np.testing.assert_equal(found[1:], expected[1:])


def test_after_100_perturbed_episodes_a_plain_one_equals_a_fresh_one():
    lists = [MIXED[seed % len(MIXED)] for seed in range(100)]
    last = play_all(Lifted([world := rail()]), [*lists, []], policy := Recorder())[-1]
    fresh = play(world=(new := rail()), policy=(other := Recorder()))
    assert last.final_state.tobytes() == fresh.final_state.tobytes()
    assert (world.models, world.actions) == (new.models, new.actions)
    np.testing.assert_equal(policy.seen[100], other.seen[0])


FACTORS = st.floats(0.01, 0.99) | st.floats(1.01, 50)
VECTORS = st.lists(st.floats(0.01, 3) | st.floats(-3, -0.01), min_size=3, max_size=3)
CHANGES = st.one_of(
    *(
        st.tuples(st.just(effect), st.just(target), st.fixed_dictionaries(args))
        for effect, target, args in [
            ("scale_actuator", "motor", {"factor": FACTORS}),
            ("scale_mass", "puck", {"factor": FACTORS}),
            ("scale_friction", "puck", {"factor": FACTORS}),
            ("scale_light", "lamp", {"factor": FACTORS}),
            ("apply_force", "puck", {"wrench": VECTORS}),
            ("move_camera", "front", {"delta": VECTORS, "rotate": VECTORS}),
        ]
    )
)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 5), CHANGES), min_size=1, max_size=10))
def test_every_value_is_back_once_all_windows_have_ended(windows):
    each = [
        at(start, effect, target, until=start + length, **args)
        for start, length, (effect, target, args) in windows
    ]
    outcome = play(*each, world=(world := rail()), steps=11)
    assert set(column(outcome, "status")) == {"fired"}
    play(world=(fresh := rail()), steps=1)
    assert vars(world.model) | {"x": 0} == vars(fresh.model) | {"x": 0}
    for step, model in enumerate(world.models):
        now = [p for p in each if p.at_step <= step < p.until_step]
        factor = math.prod(p.args["factor"] for p in now if p.type == "scale_actuator")
        push = sum(p.args["wrench"][0] for p in now if p.type == "apply_force")
        assert model.limit["motor"] == pytest.approx(0.25 * factor)
        assert model.wrench["puck"][0] == pytest.approx(push)
