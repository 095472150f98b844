"""`refractal plan`: from a catalog to a plan, with no simulator."""

from pathlib import Path

from refractal.build.fingerprints import file_problems
from refractal.build.lock import LOCK_NAME, encode_lock, read_lock
from refractal.catalog.loading import Catalog, load_catalog
from refractal.catalog.resolution import check_names
from refractal.catalog.schema import HardwareProfile
from refractal.errors import CatalogError, RefractalError, did_you_mean
from refractal.plan.experiment import make_experiment
from refractal.plan.model import Experiment, Plan
from refractal.plan.placement import Demand, Machine, place, reserve_servers
from refractal.plan.work import identify
from refractal.plugins import Plugins

MAX_EPISODES = 100_000_000


def make_plan(
    folder: str | Path,
    *,
    hardware: str | None = None,
    strict: bool = False,
    pack_below_startup_sec: float = 30,
    plugins: Plugins | None = None,
) -> Plan:
    """Plan a catalog for a hardware profile, which may be left out when there is only one.

    `strict` refuses import strings whose packages are not installed here.
    """
    catalog, plugins = load_catalog(folder), plugins or Plugins()
    profile = _profile(catalog, hardware)
    lock = read_lock(catalog.root)
    vouched = [facts.identity["engine"] for facts in lock.scenes.values()] if lock else []
    problems, _ = check_names(catalog, plugins, strict=strict, vouched=vouched)
    if problems := [*file_problems(catalog), *problems]:
        raise CatalogError(problems)
    experiment = make_experiment(catalog, lock, plugins)
    plan_id, counts = identify(experiment)
    episodes = sum(counts.values()) * experiment.episodes_per_scenario
    if episodes > MAX_EPISODES:
        message = f"{episodes:,} episodes are past the limit of {MAX_EPISODES:,}"
        raise CatalogError([catalog.at(("run", "seeds"), message)])
    scenes = _demands(catalog, experiment, counts, profile)
    machine = _machine(catalog, profile, scenes)
    layout = place(scenes, machine, pack_below_startup_sec)
    files = {document.name: document.text for document in catalog.documents.values()}
    if lock:
        files[LOCK_NAME] = encode_lock(lock).decode()
    return Plan(
        plan_id=plan_id,
        episode_count=episodes,
        locked=lock is not None,
        hardware=profile.id,
        work_sec=layout.work_sec,
        wall_clock_sec=layout.wall_clock_sec,
        results_uri=catalog.run.results_uri,
        catalog_dir=str(catalog.root),
        workers=layout.workers,
        servers=machine.servers,
        catalog_files=files,
        experiment=experiment,
    )


def _profile(catalog: Catalog, name: str | None) -> HardwareProfile:
    profiles = {profile.id: profile for profile in catalog.hardware_profiles}
    if name is None and len(profiles) > 1:
        raise RefractalError(f"choose a hardware profile with --hardware: {', '.join(profiles)}")
    if name is not None and name not in profiles:
        raise RefractalError(f"unknown hardware profile {name}{did_you_mean(name, profiles)}")
    return catalog.hardware_profiles[0] if name is None else profiles[name]


def _demands(
    catalog: Catalog, experiment: Experiment, counts: dict[str, int], profile: HardwareProfile
) -> list[Demand]:
    scenes, problems = [], []
    for scene in (planned.scene for planned in experiment.scenes.values()):
        shape = next((s for s in scene.resource_shape if s.hardware_profile == profile.id), None)
        if shape is None:
            message = f"no entry for profile {profile.id}; `refractal build --measure` proposes one"
            problems.append(catalog.about(scene, "resource_shape", message))
            continue
        tasks = [each.task for each in experiment.tasks.values() if each.task.scene == scene.id]
        scenes.append(
            Demand(
                scene=scene.id,
                engine=scene.engine,
                shape=shape,
                scenarios={task.id: counts[task.id] for task in tasks},
                max_steps={task.id: task.max_steps for task in tasks},
                seeds=experiment.seeds,
                checkpoints=len(experiment.checkpoints),
                concurrent=experiment.execution_mode == "concurrent",
                processes=max(sum(not c.vram_mb for c in catalog.run.checkpoints), 1),
            )
        )
    if problems:
        raise CatalogError(problems)
    return scenes


def _machine(catalog: Catalog, profile: HardwareProfile, scenes: list[Demand]) -> Machine:
    largest = max(demand.need.vram_mb for demand in scenes)
    try:
        machine = reserve_servers(profile, catalog.run.checkpoints, largest)
    except RefractalError as error:
        raise CatalogError([catalog.at(("run", "checkpoints"), str(error))]) from error
    by_id = {scene.id: scene for scene in catalog.scenes}
    problems = [
        catalog.about(
            by_id[demand.scene], "resource_shape", f"one worker of {demand.scene} {shortfall}"
        )
        for demand in scenes
        for shortfall in machine.shortfalls(demand)
    ]
    if problems:
        raise CatalogError(problems)
    return machine
