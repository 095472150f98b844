"""Generators, and how sets, filters and tiers choose from their rows."""

import json
from collections import Counter
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refractal import CatalogError, RefractalError, make_plan
from refractal.generators import latin_hypercube, linspace_grid
from refractal.plan.work import scenarios

seeds = st.integers(-(2**40), 2**40)


def column(spec, samples, seed=0):
    return [row["x"] for row in latin_hypercube({"x": {**spec, "samples": samples}}, seed)]


def planned(plan, task):
    return [json.loads(each.params) for each in scenarios(plan.experiment.sets_of(task))]


def test_a_grid_crosses_its_axes():
    params = {"b": {"choices": ["u", "v"]}, "a": {"range": [0, 1], "steps": 2}, "c": {"value": [1]}}
    assert list(linspace_grid(params, 0)) == [
        {"a": a, "b": b, "c": [1]} for a in (0, 1) for b in "uv"
    ]


def test_a_grid_passes_through_the_decimals_that_a_person_expects():
    rows = linspace_grid({"x": {"range": [-0.3, 0.3], "steps": 7}}, 0)
    assert [row["x"] for row in rows] == [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize("steps", [1, 2, 97])
def test_a_grid_agrees_with_numpy(steps):
    rows = linspace_grid({"x": {"range": [-1e-7, 3.7], "steps": steps}}, 0)
    assert [row["x"] for row in rows] == pytest.approx(np.linspace(-1e-7, 3.7, steps))


def test_sampled_values_never_move():
    params = {
        "u": {"range": [-1, 1], "samples": 3},
        "n": {"distribution": "normal", "mean": 0, "std": 1, "range": [-1, 2]},
        "c": {"choices": ["a", "b", "c"]},
    }
    assert list(latin_hypercube(params, 7)) == [
        {"c": "b", "n": 0.013730313213317302, "u": -0.6549853630278006},
        {"c": "c", "n": 0.6150218905097222, "u": 0.3206261196075981},
        {"c": "a", "n": -0.17592056077308604, "u": 0.9287007740048125},
    ]


@given(seeds, st.integers(1, 50))
@settings(max_examples=30)
def test_a_uniform_parameter_has_one_value_in_each_stratum(seed, samples):
    values = column({"range": [2, 6]}, samples, seed)
    assert sorted(int((value - 2) / 4 * samples) for value in values) == list(range(samples))


@given(seeds, st.integers(1, 50), st.integers(1, 7))
@settings(max_examples=30)
def test_choices_are_drawn_equally_often(seed, samples, count):
    drawn = Counter(column({"choices": list(range(count))}, samples, seed))
    assert {drawn[choice] for choice in range(count)} <= {samples // count, -(-samples // count)}


def test_no_choice_is_favoured_when_the_counts_cannot_be_even():
    drawn = Counter(column({"choices": "abc"}, 1, seed)[0] for seed in range(600))
    assert all(160 < drawn[choice] < 240 for choice in "abc")


@pytest.mark.parametrize("cut", [None, [0, 2], [-50, 50], [9, 11]])
def test_a_normal_is_truncated_and_not_clipped(cut):
    spec = {"distribution": "normal", "mean": 1, "std": 2} | ({"range": cut} if cut else {})
    cdf = NormalDist(1, 2).cdf
    low, high = map(cdf, cut) if cut else (0, 1)
    quantiles = sorted((cdf(value) - low) / (high - low) for value in column(spec, 200))
    assert np.abs(np.array(quantiles) * 200 - np.arange(200) - 0.5).max() < 0.501


def test_sampled_parameters_are_independent_of_each_other_and_of_the_seed():
    spec = {"range": [0, 1], "samples": 2000}
    first, second = (list(latin_hypercube({"x": spec, "y": spec}, seed)) for seed in (0, 1))
    columns = [[row[name] for row in rows] for rows in (first, second) for name in "xy"]
    assert np.abs(np.corrcoef(columns) - np.eye(4)).max() < 0.08


def test_reordering_or_adding_parameters_moves_no_other():
    x, y = {"range": [0, 1], "samples": 9}, {"choices": [1, 2, 3]}
    rows = list(latin_hypercube({"x": x, "y": y}, 3))
    assert list(latin_hypercube({"y": y, "x": x}, 3)) == rows
    assert [row["x"] for row in rows] == column({"range": [0, 1]}, 9, 3)


def test_a_sampler_takes_one_number_of_samples():
    params = {name: {"range": [0, 1], "samples": count} for name, count in (("x", 4), ("y", 5))}
    with pytest.raises(RefractalError, match="found 4 and 5"):
        latin_hypercube(params, 0)


@pytest.mark.parametrize("generator", ["linspace_grid", "latin_hypercube"])
def test_every_key_that_a_generator_would_ignore_is_refused_at_its_parameter(toy, generator):
    toy.sets[0]["generator"] = f"refractal.generators:{generator}"
    toy.sets[0]["params"] = {
        "a": {"range": [0, 1], "steps": 2, "samples": 2},
        "b": {"range": [0, 1], "mean": 0, "std": 1},
        "c": {"value": 1, "choices": [1]},
        "d": {"distribution": "normal", "range": [0, 1]},
        "e": {},
        "sound": {"value": 0},
    }
    with pytest.raises(CatalogError) as caught:
        make_plan(toy.write())
    paths = [problem.split(": ")[1] for problem in caught.value.problems]
    assert paths == [f"scenario_sets.0.params.{name}" for name in "abcde"]


@pytest.mark.parametrize("value", [[0.5, [1, 2]], {"k": "v"}, 0, False, ""])
def test_a_constant_may_be_any_json_value(toy, value):
    toy.sets[0]["params"] = {"note": {"value": value}}
    assert planned(toy.plan(), "near") == [{"note": value}]


def test_a_set_with_no_parameters_is_one_scenario(toy):
    toy.sets[0]["params"] = {}
    assert planned(toy.plan(), "near") == [{}]


def test_equal_rows_are_run_once_with_a_warning(toy, caplog):
    toy.sets[0]["params"] = {"puck.x": {"choices": [1, 1.0, 2]}}
    assert planned(make_plan(toy.write()), "near") == [{"puck.x": 1}, {"puck.x": 2}]
    assert "only 2 of 3 scenarios differ" in caplog.text


def use_generator(toy, returning):
    toy.file("mine.py", f"import numpy as np\ndef rows(params, seed):\n    return {returning}")
    toy.sets[0].update(generator="mine:rows", generator_seed=4)


def test_a_local_generator_gets_what_was_written_and_may_return_numpy_values(toy):
    use_generator(toy, "[{'given': params, 'seed': np.int64(seed), 'at': np.zeros(2)}]")
    expected = {"given": toy.sets[0]["params"], "seed": 4, "at": [0, 0]}
    assert planned(make_plan(toy.write()), "near") == [expected]


@pytest.mark.parametrize(
    ("returning", "message"),
    [
        ("[]", "gives none"),
        ("{'x': [1, 2]}", "each row must be a dict of parameters, not 'x'"),
        ("[[]]", "each row must be a dict"),
        ("[{'x': float('nan')}]", "nan"),
        ("1 / 0", r"ZeroDivisionError.*in mine.py, line 3"),
    ],
)
def test_a_faulty_local_generator_is_refused(toy, returning, message):
    use_generator(toy, returning)
    with pytest.raises(CatalogError, match=message):
        make_plan(toy.write())


def grid(toy, name, values, **fields):
    return {**toy.sets[0], "id": name, "params": {"puck.x": {"choices": values}}, **fields}


def test_two_sets_with_one_grid_lose_neither_task(toy):
    toy.sets = [grid(toy, name, [0, 1], tasks=[name]) for name in ("near", "close")]
    plan = make_plan(toy.write())
    assert planned(plan, "near") == planned(plan, "close") == [{"puck.x": 0}, {"puck.x": 1}]


def test_overlapping_sets_are_the_same_experiment_as_their_union(toy):
    toy.sets = [grid(toy, "a", [-3, -2]), grid(toy, "b", [-1.0, -2.0])]
    overlapping = make_plan(toy.write())
    toy.sets = [grid(toy, "both", [-1, -2, -3])]
    assert (overlapping.plan_id, overlapping.episode_count) == (make_plan(toy.write()).plan_id, 24)


def test_a_run_may_name_its_sets(toy):
    toy.sets = [grid(toy, "a", [1]), grid(toy, "b", [2])]
    toy.run["scenario_sets"] = ["b"]
    assert planned(make_plan(toy.write()), "near") == [{"puck.x": 2}]


def by_tier(toy):
    toy.build()
    found = []
    for tier in ("smoke", "regression", "full"):
        toy.run["tier"] = tier
        found.append(Counter(row["puck.x"] for row in planned(make_plan(toy.write()), "near")))
    return found


@pytest.mark.parametrize("steps", [1, 2, 3, 8])
def test_the_tiers_of_a_small_set_nest_and_are_never_empty(toy, steps):
    toy.sets[0]["params"]["puck.x"]["steps"] = steps
    smoke, regression, full = by_tier(toy)
    assert Counter() < smoke <= regression <= full


def test_tiers_keep_a_tenth_and_a_half_and_every_level_of_what_they_keep(toy):
    toy.sets[0]["params"]["puck.x"]["steps"] = 1000
    toy.sets[0]["perturbations"] = [
        {"type": "scale_actuator", "target": "motor", "at_step": 0, "sweep": {"factor": [0.5, 0.2]}}
    ]
    smoke, regression, full = by_tier(toy)
    assert smoke < regression < full
    assert 70 < len(smoke) < 130
    assert 450 < len(regression) < 550
    assert {*smoke.values(), *regression.values()} == {3}


def test_a_filter_on_a_perturbed_set_keeps_what_passes_and_no_tier_empties_it(toy):
    toy.file("mine.py", "def far(world, params):\n    return world.get_body_pose('puck')[0] < -0.6")
    toy.sets[0]["filter"] = "mine:far"
    toy.sets[0]["perturbations"] = [
        {"type": "scale_actuator", "target": "motor", "at_step": 0, "args": {"factor": 0.5}}
    ]
    smoke, _, full = by_tier(toy)
    assert full == {-1: 1, -0.75: 1}
    assert Counter() < smoke <= full
