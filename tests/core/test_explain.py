"""Which fields make two plans differ."""

import json

import pytest
from toy_catalog import cli

from refractal import explain_plans, run_plan, save_plan

# The one cause of a new plan_id, and how many of the 40 episodes carry over.
CAUSES = {
    "tasks.near.max_steps: 12 -> 20": (lambda t: t.tasks[0].update(max_steps=20), 20),
    "tasks.close.predicate_args.for_steps: added (2)": (
        lambda t: t.tasks[1]["predicate_args"].update(for_steps=2),
        20,
    ),
    "scenes.rail.model.rail.txt: content changed": (lambda t: t.file("rail.txt", "bent"), 0),
    "scenario_sets.grid.params.puck.x.steps: 5 -> 3": (
        lambda t: t.sets[0]["params"]["puck.x"].update(steps=3),
        24,
    ),
    "run.checkpoints.new.weights: ": (lambda t: t.file("new.json", "{}"), 20),
    "run.checkpoints.old.server_args: added": (
        lambda t: t.checkpoints[0].update(server_args={"pause": None}),
        20,
    ),
    "run.seed_base: 0 -> 1": (lambda t: t.run.update(seed_base=1), 20),
    "run.seed_base: 0 -> 9": (lambda t: t.run.update(seed_base=9), 0),
    'run.execution_mode: "serial" -> "concurrent"': (
        lambda t: t.run.update(execution_mode="concurrent"),
        40,
    ),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_explain_names_the_one_field_that_moved_the_plan(toy, cause):
    edit, shared = CAUSES[cause]
    before = toy.plan()
    edit(toy)
    explanation = explain_plans(before, toy.plan())
    (change,) = explanation.identity
    assert str(change).startswith(cause)
    assert explanation.shared_episodes == shared


def test_what_moves_no_id_is_listed_apart(toy):
    before = toy.plan()
    toy.run.update(results_uri="elsewhere", checkpoints=toy.checkpoints[::-1])
    toy.sets[0]["generator_seed"] = 5
    toy.shape["startup_sec"] = 2
    explanation = explain_plans(before, toy.plan())
    assert (explanation.identity, explanation.shared_episodes) == ((), 40)
    assert {change.field for change in explanation.other} == {
        "run.results_uri",
        "run.baseline",
        "scenario_sets.grid.generator_seed",
        "scenes.rail.resource_shape.0.startup_sec",
    }


def test_only_the_set_whose_scenarios_changed_is_blamed(toy):
    toy.sets.append({**toy.sets[0], "id": "more", "params": {"goal.x": {"value": 2}}})
    before = toy.plan()
    toy.sets[0]["generator_seed"] = 5
    toy.sets[1]["params"]["goal.x"]["value"] = 3
    explanation = explain_plans(before, toy.plan())
    assert list(map(str, explanation.identity)) == [
        "scenario_sets.more.params.goal.x.value: 2 -> 3"
    ]
    assert [change.field for change in explanation.other] == ["scenario_sets.grid.generator_seed"]


def test_a_change_of_tier_is_blamed_on_the_tier(toy):
    before = toy.plan()
    toy.run["tier"] = "smoke"
    assert [change.field for change in explain_plans(before, toy.plan()).identity] == ["run.tier"]


def test_an_edit_to_a_generators_code_is_traced_to_its_set(toy):
    toy.sets[0]["generator"] = "mine:rows"
    plans = []
    for x in (0, 0.5):
        toy.file("mine.py", f"def rows(params, seed):\n    return [{{'puck.x': {x}}}]")
        plans.append(toy.plan())
    (change,) = explain_plans(*plans).identity
    assert change.field == "scenario_sets.grid.scenarios"


def test_identical_scenes_with_other_scenarios_share_all_their_episodes_with_themselves(toy):
    toy.scenes.append({**toy.scene, "id": "copy"})
    toy.tasks[1] = {**toy.tasks[0], "id": "twin", "scene": "copy"}
    toy.sets.append({**toy.sets[0], "id": "one", "scene": "copy", "params": {}})
    plan = toy.plan()
    assert explain_plans(plan, plan).shared_episodes == plan.episode_count == 24


def test_the_command_compares_a_results_folder_with_a_plan_file(toy):
    folder = run_plan(toy.plan(), jobs=1).location
    assert "the same experiment" in cli("explain", folder, folder).stdout
    toy.run["seeds"] = 3
    save_plan(toy.plan(), toy.root / "plan.json")
    text = cli("explain", folder, toy.root / "plan.json").stdout
    assert text.splitlines()[1:] == ["  run.seeds: 2 -> 3", "They share 40 episodes."]
    answer = json.loads(cli("explain", folder, toy.root / "plan.json", "--json").stdout)
    assert [(c["field"], c["before"], c["after"]) for c in answer["identity"]] == [
        ("run.seeds", 2, 3)
    ]
