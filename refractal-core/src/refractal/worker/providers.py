"""Checking an external scene against what the plan was told of it."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from refractal.api.observation import Floats, Observation, digest_observation
from refractal.api.policy import Episode
from refractal.api.provider import select_task
from refractal.api.simulator import BatchAdapter, Placement
from refractal.build.probing import default_misses
from refractal.catalog.document import parse_document
from refractal.errors import RefractalError
from refractal.formats import changes
from refractal.loop.loop import run_episodes
from refractal.loop.opening import load_effects, open_scene, provided_tasks
from refractal.loop.trial import Setup, Trial
from refractal.plan.model import Plan, PlannedScene
from refractal.plugins import Plugins

log = logging.getLogger(__name__)

_COMPARED_STEPS = 5


def refuse_changed_tasks(planned: PlannedScene, worlds: BatchAdapter) -> None:
    offered = provided_tasks(worlds, planned.scene) if planned.facts.tasks else None
    for name, facts in planned.facts.tasks.items():
        try:
            now = offered and select_task(offered, facts.instruction, facts.provider_ref).identity
            found = "; ".join(map(str, changes(facts.provided, now, ("provided",))))
        except RefractalError as error:
            found = str(error)
        if found:
            raise RefractalError(
                f"the provider's task {name} is not the one that was planned ({found}); install"
                " what the build had, or run `refractal build` and `refractal plan` again"
            )


def refuse_default_budgets(plan: Plan, planned: PlannedScene, worlds: BatchAdapter) -> None:
    """As `build` does, since an earlier release's lock was never checked for them."""
    tasks = {
        n: e.task for n, e in plan.experiment.tasks.items() if e.task.scene == planned.scene.id
    }
    offered = provided_tasks(worlds, planned.scene) if planned.facts.tasks else None
    limits = {}
    for name, task in tasks.items():
        own = offered and select_task(offered, task.instruction, task.provider_ref).max_steps
        if own and own != task.max_steps:
            limits[name] = own
        elif worlds.own_max_steps is not None and worlds.own_max_steps > task.max_steps:
            limits[name] = worlds.own_max_steps
    for file, text in plan.catalog_files.items():
        if not limits or Path(file).stem.lower() != "tasks":
            continue
        # Only the text tells a budget that was left out from the same one written.
        document = parse_document(file, text)
        for index, entry in enumerate(document.data["tasks"]):
            if (name := entry["id"]) in limits and entry.get("max_steps") is None:
                message = f"{default_misses(tasks[name], limits[name])}, then build and plan again"
                raise RefractalError(document.at(("tasks", index, "max_steps"), message))


def refuse_missing_primitives(
    plan: Plan, planned: PlannedScene, worlds: BatchAdapter, plugins: Plugins
) -> None:
    """The plan's perturbations were checked against the class that `build` was given."""
    name, probed = planned.scene.id, planned.facts.probed_with
    sets = [each.definition for each in plan.experiment.scenario_sets]
    used = [p for each in sets if each.scene == name and probed for p in each.perturbations]
    needed = {call for effect in load_effects(used, plugins).values() for call in effect.primitives}
    if missing := sorted(call for call in needed if not hasattr(worlds.lane(0), call)):
        raise RefractalError(
            f"the provider of scene {name} lacks {' and '.join(missing)}; run with"
            f" --provider {name}={probed}, as it was built"
        )


def refuse_unlike_original(plan: Plan, task_id: str, subclass: str, plugins: Plugins) -> None:
    """A subclass is no part of identity, so unperturbed it must play as its parent does."""
    scene = plan.experiment.scene_of(task_id).scene
    ours, tolerance = _trace(plan, task_id, subclass, plugins)
    try:
        theirs, _ = _trace(plan, task_id, None, plugins)
    except RefractalError as error:
        log.warning("%s could not be compared with the class that it replaces: %s", subclass, error)
        return
    for step, (mine, other) in enumerate(zip(ours, theirs, strict=False)):
        if not _close(mine[0], other[0], tolerance) or (mine[1:] != other[1:] and not tolerance):
            raise RefractalError(
                f"--provider {scene.id}: with nothing perturbed, {subclass} departs from the"
                f" scene's provider after {step} steps; name it in scenes.yaml instead"
            )


def _close(first: Any, second: Any, tolerance: float) -> bool:
    return first.shape == second.shape and np.allclose(first, second, 0, tolerance, equal_nan=True)


def _trace(
    plan: Plan, task_id: str, subclass: str | None, plugins: Plugins
) -> tuple[list[Any], float]:
    """The state, observation and verdict of a few steps, and the scene's tolerance."""
    experiment = plan.experiment
    scene, task = experiment.scene_of(task_id).scene, experiment.tasks[task_id].task
    setup = Setup(
        scene=scene,
        task=task,
        policy=None,
        interface=experiment.checkpoints[0].checkpoint.interface,
    )
    trace: list[Any] = []
    with closing(open_scene(scene, plan.root, plugins, Placement(), subclass)) as worlds:
        player = _Tracer(worlds, trace)
        brief = attrs.evolve(task, max_steps=_COMPARED_STEPS)
        trial = Trial(params=experiment.sets_of(task_id)[0].rows[0])
        (outcome,) = run_episodes(worlds, attrs.evolve(setup, task=brief, policy=player), [trial])
    if outcome.errored:
        raise RefractalError(str(outcome.ending.detail))
    return [*trace, (outcome.final_state, outcome.ending.cause)], worlds.tolerance


@attrs.frozen
class _Tracer:
    worlds: BatchAdapter
    trace: list[Any]

    def act(self, observation: Observation, episode: Episode) -> Floats:
        state = np.array(self.worlds.state_batch(np.zeros(1, np.intp))[0])
        self.trace.append((state, digest_observation(observation)))
        return episode.rng.uniform(-0.2, 0.2, self.worlds.action_spec.size)
