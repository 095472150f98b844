"""From `build` to `compare` and `replay`, as a user gets there."""

import json
import shutil
import subprocess
import sys

import polars as pl
import pytest
from ruamel.yaml import YAML
from yard import HERE, WIDTH

import refractal
from refractal.testing import check_catalog

POLICY = """
import numpy as np


class Cruise:
    def __init__(self, path):
        self.speed = {"slow": 0.9, "fast": 2.0}[path]

    def act_batch(self, observations, episodes):
        return np.tile([self.speed, 0.0], (len(episodes), 1))
"""
MASSES, PUSH = 12, 0.75


def command(*arguments, flags=()):
    line = [sys.executable, *flags, "-m", "refractal", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def write_catalog(folder):
    shape = {"hardware_profile": "box", "envs_per_process": WIDTH, "vram_per_env_mb": 0}
    shape |= {"cpu_cores": 1, "sec_per_1k_steps": 1, "startup_sec": 1}
    goal = {"body": "sled", "position": [1, 0, 0.1], "within": 0.55}
    push = {"type": "apply_force", "target": "ball", "at_step": 2}
    files = {
        "scenes": {
            "scenes": [
                {"id": "yard", "engine": "mjx", "model": "yard.xml", "resource_shape": [shape]}
            ]
        },
        "tasks": {
            "tasks": [
                {"id": "drive", "scene": "yard", "instruction": "Drive.", "max_steps": 10}
                | {"predicate": "refractal.predicates:body_near", "predicate_args": goal}
            ]
        },
        "scenarios": {
            "scenario_sets": [
                {
                    "id": "loads",
                    "scene": "yard",
                    "generator": "refractal.generators:linspace_grid",
                    "generator_seed": 0,
                    "params": {"sled.mass": {"range": [0.5, 1], "steps": MASSES}},
                    "perturbations": [push | {"sweep": {"wrench": [[PUSH, 0, 0]]}}],
                }
            ]
        },
        "run": {
            "run": {
                "checkpoints": [
                    {"id": name, "path": name, "server": "policy:Cruise", "vram_mb": 0}
                    for name in ("slow", "fast")
                ],
                "seeds": 1,
                "results_uri": "results",
            }
        },
        "hardware": {"hardware_profiles": [{"id": "box", "cpu_cores": 1, "memory_mb": 8000}]},
    }
    for stem, content in files.items():
        YAML().dump({"apiVersion": "refractal.dev/v1alpha1", **content}, folder / f"{stem}.yaml")
    (folder / "policy.py").write_text(POLICY)
    shutil.copy(HERE / "yard.xml", folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_catalog(folder := tmp_path_factory.mktemp("catalog"))
    json.loads(command("build", folder, "--json").stdout)
    command("plan", folder, "-o", folder / "plan.json")
    command("run", folder / "plan.json")
    return folder


@pytest.fixture(scope="module")
def rows(folder):
    return refractal.open_results(folder / "results").episodes()


def test_the_faster_checkpoint_wins(folder, rows):
    assert rows["error"].null_count() == len(rows) == 4 * MASSES
    assert (
        json.loads(command("compare", folder / "results", "--json").stdout)["verdict"] == "better"
    )


def test_a_push_has_its_receipt_and_its_result_in_its_own_lane_alone(rows):
    for row in rows.iter_rows(named=True):
        # A ball that rolls without slipping takes 1.4 times the force to accelerate.
        speed = PUSH / (1.4 * 0.5) * (row["steps"] - 2) * 0.05
        pushed = row["perturbations"] != "[]"
        assert row["final_state"][12] == pytest.approx(speed * pushed, rel=0.02, abs=1e-6)
        receipts = [
            (r["status"], r["fired_step"], r["before"][0], r["after"][0]) for r in row["receipts"]
        ]
        assert receipts == [("fired", 2, 0, PUSH)] * pushed
    kinds = rows.group_by("lane").agg(pl.col("perturbations").n_unique())
    assert kinds["perturbations"].to_list() == [2] * WIDTH


def test_both_arms_of_a_pair_start_alike_in_one_lane(rows):
    pairs = rows.group_by("scenario_hash").agg(pl.col("lane", "start_digest").n_unique())
    assert pairs.select("lane", "start_digest").unique().rows() == [(1, 1)]
    assert rows.select("width", "tolerance").unique().rows() == [(WIDTH, 1e-3)]
    assert {"jax", "jaxlib", "mujoco-mjx"} <= json.loads(rows["versions"][0]).keys()


def test_a_replay_ends_where_the_episode_did(folder, rows):
    row = rows.filter(pl.col("perturbations") != "[]", lane=WIDTH - 1).row(-1, named=True)
    replay = refractal.replay_episode(refractal.open_results(folder / "results"), row["episode_id"])
    assert (replay.mismatch, replay.no_frames_reason) == (None, None)
    assert len(replay.frames) == row["steps"] + 1
    assert (replay.frames[0] != replay.frames[-1]).any()


def test_another_run_repeats_every_bit(folder, rows, tmp_path):
    refractal.run_plan(refractal.load_plan(folder / "plan.json"), tmp_path, jobs=1)
    again = refractal.open_results(tmp_path).episodes()
    assert set(again.select("episode_id", "final_digest").rows()) == set(
        rows.select("episode_id", "final_digest").rows()
    )


def test_help_plan_and_compare_import_no_jax(folder):
    for arguments in (["--help"], ["plan", folder], ["compare", folder / "results"]):
        imported = command(*arguments, flags=["-X", "importtime"]).stderr
        assert "refractal." in imported
        assert "jax" not in imported


def test_it_keeps_every_rule_of_the_conformance_kit(tmp_path):
    write_catalog(tmp_path)
    verdicts = {each.rule: each for _, each in check_catalog(tmp_path, budget=4)}
    assert [str(each) for each in verdicts.values() if each.status == "failed"] == []
    assert verdicts["lanes_are_independent"].status == verdicts["writes_act"].status == "passed"
