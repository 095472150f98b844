"""Locks and plan files that are stale, damaged or from another version."""

import json
import os

import pytest
from toy_catalog import cli

from refractal import CatalogError, RefractalError, load_plan, make_plan, save_plan


@pytest.fixture
def built(toy):
    toy.file("rail.txt", "include bolts.txt")
    toy.file("bolts.txt", "bolts")
    toy.file("paint/red.png", "red")
    toy.file("mine.py", "def keep(world, params):\n    return params['puck.x'] < 0")
    toy.scene["assets"] = ["paint"]
    toy.sets[0]["filter"] = "mine:keep"
    save_plan(toy.plan(), toy.root / "plan.json")
    return toy


STALE = {
    "model.rail.txt: content changed": lambda t: t.file("rail.txt", "include bolts.txt\nmore"),
    "model.bolts.txt: content changed": lambda t: t.file("bolts.txt", "screws"),
    "model.bolts.txt: removed": lambda t: (t.root / "bolts.txt").unlink(),
    "scenes.0.model: the lock is of rail.txt": lambda t: t.scene.update(model="bolts.txt"),
    "assets.paint/blue.png: added": lambda t: t.file("paint/blue.png", "blue"),
    "assets.paint/red.png: removed": lambda t: t.scene.pop("assets"),
    'engine: "toy" -> "toy-array"': lambda t: t.scene.update(engine="toy-array"),
    "adapter_args: added": lambda t: t.scene.update(adapter_args={"reports_success": True}),
    "scenes.0.engine_version: the lock has 1.0": lambda t: t.scene.update(engine_version="2"),
    "scene new is not in the lock": lambda t: t.scenes.append({**t.scene, "id": "new"}),
    "other.json is not in the lock": lambda t: t.checkpoints[0].update(path="other.json"),
    "sources.mine.py: content changed": lambda t: t.file("mine.py", "keep = print"),
    "its scenarios changed": lambda t: t.sets[0]["params"]["puck.x"].update(steps=6),
    "it has not been applied": lambda t: t.sets[0].update(id="renamed"),
}


@pytest.mark.parametrize("change", STALE)
def test_a_stale_lock_is_refused_with_what_changed(built, change):
    STALE[change](built)
    with pytest.raises(CatalogError) as caught:
        make_plan(built.write())
    cause, remedy = caught.value.problems
    assert change in cause
    assert remedy == "build.lock is stale; run `refractal build` again"


@pytest.mark.parametrize("added", [{"cameras": None}, {"files": 0}, {"model": []}])
def test_an_added_argument_makes_the_lock_stale_even_when_it_is_empty(toy, added):
    toy.scene["adapter_args"] = {"reports_success": True}
    toy.build()
    toy.scene["adapter_args"] |= added
    with pytest.raises(CatalogError, match=f"adapter_args.{next(iter(added))}: added"):
        make_plan(toy.write())


def test_edits_that_need_no_engine_leave_the_lock_good(built):
    built.tasks[0]["max_steps"] = 99
    built.shape["memory_mb"] = 200
    built.run.update(seeds=1, tier="regression")
    built.sets[0].pop("filter")
    assert make_plan(built.write()).locked


@pytest.mark.parametrize(
    "fields",
    [
        {"filter": "policy:Seeker"},
        {"perturbations": [{"type": "freeze_observation", "target": "states", "at_step": 0}]},
    ],
)
def test_without_a_lock_a_filtered_or_perturbed_set_is_refused(toy, fields):
    toy.sets[0].update(fields)
    with pytest.raises(CatalogError, match=f"{next(iter(fields))}: this needs build.lock"):
        make_plan(toy.write())


def test_without_a_lock_an_external_scene_is_refused(toy):
    toy.scene.update(model=None, external={"provider": "policy:Seeker"})
    with pytest.raises(CatalogError, match=r"external: this needs build\.lock"):
        make_plan(toy.write())


def test_without_a_lock_a_plan_is_sized_but_cannot_be_run(toy):
    planned = cli("plan", toy.write(), "-o", toy.root / "plan.json")
    assert "40 episodes" in planned.stdout
    assert "cannot be run" in planned.stderr
    ran = cli("run", toy.root / "plan.json")
    assert (ran.exit_code, "without build.lock" in ran.stderr) == (2, True)


READERS = {"build.lock": make_plan, "plan.json": lambda root: load_plan(root / "plan.json")}


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_refused_with_a_remedy(built, name):
    path = built.root / name
    whole = path.read_bytes()
    other = (built.root / ({*READERS} - {name}).pop()).read_bytes()
    cut = [whole[: len(whole) * part // 5] for part in range(5)]
    versions = [whole.replace(b": 1,", b": %b," % v, 1) for v in (b"0", b'"1"', b"null", b"NaN")]
    for content in (*cut, *versions, other, b"[]", b"\xff\x00\x80", b"<<<<<<< HEAD\n" + whole):
        path.write_bytes(content)
        with pytest.raises(
            RefractalError, match=f"{name}: damaged, or not a Refractal .*refractal"
        ):
            READERS[name](built.root)


@pytest.mark.parametrize("name", READERS)
def test_a_file_from_a_newer_version_asks_for_an_upgrade(built, name):
    built.file(name, '{"format_version": 2, "all": "different"}')
    with pytest.raises(RefractalError, match=r"format version 2 is newer.*upgrade"):
        READERS[name](built.root)


def test_build_leaves_a_lock_that_it_cannot_read(built):
    path = built.file("build.lock", '{"format_version": 2}')
    assert cli("build", built.root).exit_code == 2
    assert path.read_text() == '{"format_version": 2}'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", READERS)
def test_a_file_that_another_tool_has_saved_again_still_opens(built, name, encoding):
    path, before = built.root / name, READERS[name](built.root)
    path.write_bytes(json.dumps(json.loads(path.read_bytes()), sort_keys=True).encode(encoding))
    assert READERS[name](built.root).plan_id == before.plan_id


def edit_json(path, edit):
    data = json.loads(path.read_bytes())
    edit(data)
    path.write_text(json.dumps(data))


@pytest.mark.parametrize(
    "edit",
    [
        lambda lock: lock["scenes"]["rail"]["identity"].pop("engine"),
        lambda lock: lock["scenes"]["rail"]["identity"].update(model=3),
        lambda lock: lock["scenes"]["rail"].update(starts_belong_to_task="false"),
        lambda lock: lock["filters"]["grid"].update(dropped=[3.5]),
        lambda lock: lock["weights"].update({"old.json": 5}),
    ],
)
def test_a_lock_with_a_value_of_the_wrong_kind_is_refused(built, edit):
    edit_json(built.root / "build.lock", edit)
    with pytest.raises(RefractalError, match="damaged"):
        make_plan(built.root)


@pytest.mark.parametrize(
    "edit",
    [
        lambda plan: plan["experiment"].update(seeds=3),
        lambda plan: plan["experiment"]["tasks"]["near"]["task"].update(max_steps=99),
        lambda plan: plan["experiment"]["scenario_sets"][0]["rows"].pop(),
        lambda plan: plan["experiment"]["checkpoints"][0]["checkpoint"].update(path="new.json"),
        lambda plan: plan["experiment"]["scenes"].clear(),
        lambda plan: plan["workers"].pop(),
        lambda plan: plan["workers"].append(plan["workers"][0]),
        lambda plan: plan["workers"][0]["assignments"][0].update(scene="other"),
        lambda plan: plan["workers"][0]["assignments"][0].update(envs=0),
        lambda plan: plan["workers"][0].update(id="worker-1"),
        lambda plan: plan["workers"][0].update(after="worker-1"),
        lambda plan: plan["workers"][0].update(episode_count=1),
        lambda plan: plan.update(episode_count=1),
        lambda plan: plan.update(work_sec=float("inf")),
    ],
)
def test_an_edited_plan_is_refused(built, edit):
    edit_json(built.root / "plan.json", edit)
    with pytest.raises(RefractalError, match="damaged"):
        load_plan(built.root / "plan.json")


def test_a_plan_finds_its_catalog_after_both_have_moved(toy, tmp_path):
    save_plan(toy.plan(), tmp_path / "plans" / "plan.json")
    (tmp_path / "new").mkdir()
    for name in ("plans", "catalog"):
        (tmp_path / name).rename(tmp_path / "new" / name)
    assert load_plan(tmp_path / "new/plans/plan.json").root == tmp_path / "new" / "catalog"


def test_a_plan_never_replaces_a_pipe_or_a_file_of_its_catalog(toy, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not an ordinary file" in cli("plan", toy.write(), "-o", tmp_path / "pipe").stderr
    assert (tmp_path / "pipe").is_fifo()
    assert "part of the catalog" in cli("plan", toy.root, "-o", toy.root / "run.yaml").stderr
    assert make_plan(toy.root).episode_count == 40
