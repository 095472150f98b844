"""`refractal explain`: which authored fields make two plans differ."""

from typing import Any

import attrs

from refractal.catalog.changes import Change, changes
from refractal.catalog.hashing import digest
from refractal.formats import to_data
from refractal.plan.expansion import scenarios
from refractal.plan.model import Experiment, Plan


@attrs.frozen(kw_only=True)
class Explanation:
    """`identity` has the changes behind a different `plan_id`, and `other` those that move nothing.

    `shared_episodes` are in both plans, with the same `episode_id`.
    """

    plan_ids: tuple[str, str]
    identity: tuple[Change, ...]
    other: tuple[Change, ...]
    shared_episodes: int


def explain_plans(first: Plan, second: Plan) -> Explanation:
    a, b = first.experiment, second.experiment
    hashed = list(changes(_hashed(a), _hashed(b)))
    other = list(changes(_unhashed(first), _unhashed(second)))
    before, after = _episodes(a), _episodes(b)
    # A set is only a description: editing it counts when some task's scenarios change with it.
    moved = any(before[task][1] != after[task][1] for task in before.keys() & after.keys())
    in_sets = list(changes(_sets(a), _sets(b)))
    if moved and not in_sets and a.tier == b.tier:
        in_sets = list(changes(_rows(a), _rows(b)))
    (hashed if moved or before.keys() != after.keys() else other).extend(in_sets)
    by_hash = dict(after.values())
    common = sum(len(digests & by_hash.get(key, set())) for key, digests in before.values())
    arms = [{(c.checkpoint.id, c.hash) for c in e.checkpoints} for e in (a, b)]
    seeds = range(max(a.seed_base, b.seed_base), min(a.seed_range.stop, b.seed_range.stop))
    return Explanation(
        plan_ids=(first.plan_id, second.plan_id),
        identity=tuple(hashed),
        other=tuple(other),
        shared_episodes=common * len(arms[0] & arms[1]) * len(seeds),
    )


def _episodes(experiment: Experiment) -> dict[str, tuple[tuple[str, str], set[bytes]]]:
    return {
        task: (
            (experiment.scene_of(task).hash, experiment.task_hash(task)),
            {scenario.digest for scenario in scenarios(experiment.sets_of(task))},
        )
        for task in experiment.tasks
    }


def _hashed(experiment: Experiment) -> dict[str, Any]:
    return {
        "scenes": {name: scene.facts.identity for name, scene in experiment.scenes.items()},
        "tasks": {
            name: {"scene": planned.task.scene, **experiment.task_identity(name)}
            for name, planned in experiment.tasks.items()
        },
        "run": {
            "checkpoints": {c.checkpoint.id: c.identity for c in experiment.checkpoints},
            **{k: getattr(experiment, k) for k in ("seeds", "seed_base", "tier", "execution_mode")},
        },
    }


def _sets(experiment: Experiment) -> dict[str, Any]:
    return {
        "scenario_sets": {s.definition.id: to_data(s.definition) for s in experiment.scenario_sets}
    }


def _rows(experiment: Experiment) -> dict[str, Any]:
    """For when a generator's or a filter's code changed, and no field did."""
    return {
        "scenario_sets": {
            s.definition.id: {"scenarios": f"{len(s.rows)} with digest {digest(s.rows)[:12]}"}
            for s in experiment.scenario_sets
        }
    }


def _unhashed(plan: Plan) -> dict[str, Any]:
    experiment = plan.experiment
    return {
        "hardware": {"profile": plan.hardware, "workers": len(plan.workers)},
        "scenes": {
            name: to_data({"resource_shape": s.scene.resource_shape, "metrics": s.scene.metrics})
            for name, s in experiment.scenes.items()
        },
        "run": {
            "results_uri": plan.results_uri,
            "vram_mb": {c.checkpoint.id: c.checkpoint.vram_mb for c in experiment.checkpoints},
        },
    }
