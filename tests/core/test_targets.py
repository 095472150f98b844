"""A target that is a list or a pattern."""

import pytest

import refractal
from refractal import RefractalError
from refractal.catalog.loading import load_catalog

SHAKE = {"type": "noise_observation", "at_step": 0, "args": {"std": 9}}


def rows_with(toy, results, *perturbations):
    toy.scene["adapter_args"] = {"cameras": ["front", "side"]}
    toy.sets[0]["perturbations"] = list(perturbations)
    return toy.rows(toy.root / results).sort("base_scenario_hash", "checkpoint_id", "seed")


@pytest.mark.parametrize(
    ("target", "names"),
    [
        (["states", "images.front"], ["states", "images.front"]),
        ("images.*", ["images.front", "images.side"]),
        (["s?de", "sta*", "states"], ["side", "states"]),
        ("*", ["states", "images"]),
    ],
)
def test_several_targets_play_as_one_perturbation_for_each(toy, target, names):
    together = rows_with(toy, "together", SHAKE | {"target": target})
    apart = rows_with(toy, "apart", *(SHAKE | {"target": name} for name in names))
    assert [receipt["target"] for receipt in together["receipts"][0]] == names
    assert together.select("receipts", "final_digest").equals(
        apart.select("receipts", "final_digest")
    )


def test_a_list_of_one_has_the_hash_of_the_bare_name(toy):
    listed = rows_with(toy, "listed", SHAKE | {"target": ["states"]})
    assert listed["episode_id"].equals(
        rows_with(toy, "bare", SHAKE | {"target": "states"})["episode_id"]
    )


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("mot*s", "mot*s matches nothing that this effect can act on; did you mean motor?"),
        ("*", "actuator spare has no force limit"),
        (["motor", "moter"], "no actuator moter"),
        ([], "at least one entry"),
        ([["motor"]], "target.0: expected text, got a list"),
        ({"name": "motor"}, "expected text, got a mapping"),
    ],
)
def test_targets_that_cannot_all_be_changed_are_refused(toy, target, words):
    weaker = {"type": "scale_actuator", "target": target, "at_step": 0, "args": {"factor": 0.5}}
    toy.sets[0]["perturbations"] = [weaker]
    with pytest.raises(RefractalError) as caught:
        toy.plan()
    assert words in str(caught.value)


@pytest.mark.parametrize("pattern", ["*_calf", "*", "[a, *_b]"])
def test_a_pattern_without_quotes_is_told_to_get_them(toy, pattern):
    toy.write()
    path = toy.root / "scenarios.yaml"
    path.write_text(f"scenario_sets:\n- perturbations:\n  - target: {pattern}\n")
    with pytest.raises(RefractalError, match=r"scenarios.yaml:3: .*pattern that starts with \* in"):
        load_catalog(toy.root)


def test_a_pattern_is_not_matched_against_the_shorter_lists_of_an_old_lock(toy):
    toy.sets[0]["perturbations"] = [SHAKE | {"target": "states"}]
    toy.build()
    lock = toy.root / "build.lock"
    lock.write_text(lock.read_text().replace('"complete": true,', ""))
    assert refractal.make_plan(toy.root).episode_count == 40
    toy.sets[0]["perturbations"] = [SHAKE | {"target": "sta*"}]
    toy.write()
    with pytest.raises(RefractalError, match="run `refractal build` again"):
        refractal.make_plan(toy.root)
