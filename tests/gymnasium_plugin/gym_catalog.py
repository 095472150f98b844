"""A catalog with one Gymnasium scene, written from a few values."""

import json
import textwrap

import refractal

SHAPE = {"hardware_profile": "box", "envs_per_process": 1, "vram_per_env_mb": 0, "cpu_cores": 1}


def write(folder, external, policy, arms, params, *, scene=(), task=(), scenarios=(), run=()):
    """`policy` is the source of a module with a class `Policy`, and `arms` its arguments by id."""
    folder.mkdir(exist_ok=True)
    (folder / "policy.py").write_text(textwrap.dedent(policy))
    (folder / "weights").write_text("none")
    shape = {**SHAPE, "sec_per_1k_steps": 1, "startup_sec": 1}
    checkpoint = {"path": "weights", "server": "policy:Policy", "vram_mb": 0}
    external = {"provider": "gymnasium:make", **external}
    world = {"id": "env", "engine": "mujoco", "external": external, "resource_shape": [shape]}
    goal = {"instruction": "Do it.", "predicate": "refractal.predicates:from_benchmark"}
    grid = {"generator": "refractal.generators:linspace_grid", "generator_seed": 0}
    arms = [{"id": name, **checkpoint, "server_args": args} for name, args in arms.items()]
    files = {
        "scenes": {"scenes": [world | dict(scene)]},
        "tasks": {"tasks": [{"id": "task", "scene": "env", **goal, **dict(task)}]},
        "scenarios": {
            "scenario_sets": [
                {"id": "set", "scene": "env", **grid, "params": params, **dict(scenarios)}
            ]
        },
        "run": {"run": {"checkpoints": arms, "results_uri": "results", "seeds": 1, **dict(run)}},
        "hardware": {"hardware_profiles": [{"id": "box", "cpu_cores": 2, "memory_mb": 8000}]},
    }
    for stem, content in files.items():
        document = {"apiVersion": "refractal.dev/v1alpha1", **content}
        (folder / f"{stem}.yaml").write_text(json.dumps(document, indent=1))
    return folder


def results_of(folder, **options):
    refractal.build_catalog(folder)
    status = refractal.run_plan(refractal.make_plan(folder), **{"jobs": 1, **options})
    assert status.complete, status.errors
    return refractal.open_results(status.location)


def by_seed(results, *columns):
    """The values of some columns, by checkpoint and the scenario's seed."""
    rows = results.episodes().select("checkpoint_id", "params", *columns).rows()
    return {(arm, json.loads(params)["seed"]): tuple(rest) for arm, params, *rest in rows}
