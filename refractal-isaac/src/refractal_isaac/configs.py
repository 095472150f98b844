"""Preparing an Isaac Lab config, and refusing one under which lanes would not be alike."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from isaaclab.cloner import num_spawn_variants
from isaaclab.sensors import CameraCfg
from isaaclab.sim import SimulationCfg
from isaaclab.utils import configclass
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg
from isaaclab_physx.physics import PhysxCfg

from refractal import RefractalError, did_you_mean

_PLANNED = "the plan decides that, from the resource_shape"
_NOT_OVERRIDDEN = {
    "scene.num_envs": _PLANNED,
    "sim.device": _PLANNED,
    "seed": "each episode has its own; use the scenario parameter seed",
}
_FILE_FIELDS = ("usd_path", "asset_path", "network_file")


@configclass
class SceneSetup:
    """A scene with no task, under the names that a task's config uses."""

    scene: Any = None
    sim: Any = None
    decimation: int = 1


def set_up(scene: Any, substeps: Any, timestep: Any, physics: Any) -> Any:
    if type(substeps) is not int or substeps < 1:
        raise RefractalError(f"substeps must be a whole number above 0, not {substeps!r}")
    if type(timestep) not in (int, float) or not 0 < timestep <= 1:
        raise RefractalError(f"timestep must be seconds, above 0 and up to 1, not {timestep!r}")
    if physics not in ("newton", "physx"):
        raise RefractalError(f"physics must be newton or physx, not {physics!r}")
    newton = NewtonCfg(solver_cfg=MJWarpSolverCfg(integrator="implicitfast"))
    sim = SimulationCfg(dt=timestep, physics=newton if physics == "newton" else PhysxCfg())
    return SceneSetup(scene=scene, sim=sim, decimation=substeps)  # type: ignore[call-arg]


def with_presets(cfg: Any, presets: Any) -> Any:
    """The config with each `PresetCfg` replaced by the named alternative, or by its default."""
    if not isinstance(presets, list | tuple):
        raise RefractalError(f"presets must be a list of names, not {presets!r}")
    from isaaclab_tasks.utils.hydra import collect_presets, resolve_presets

    known = {name for choices in collect_presets(cfg).values() for name in choices}
    for name in presets:
        if name not in known:
            raise RefractalError(f"the config has no preset {name}{did_you_mean(name, known)}")
    return resolve_presets(cfg, presets)


def prepare(cfg: Any, overrides: Any, width: int, device: str) -> None:
    if not isinstance(overrides, Mapping):
        raise RefractalError(f"overrides must map dotted paths to values, not {overrides!r}")
    if isinstance(cfg.sim.physics, NewtonCfg):
        # Newton's worlds cannot meet, and single precision is the same for all only at the origin.
        cfg.scene.env_spacing = 0.0
    for path in sorted(overrides, key=str):
        if reason := _why_ignored(cfg, str(path)):
            raise RefractalError(f"override {path}: {reason}")
        _override(cfg, str(path), overrides[path])
    if type(cfg.decimation) is not int or cfg.decimation < 1:
        raise RefractalError(f"decimation must be a whole number above 0, not {cfg.decimation!r}")
    if not 0 < (cfg.sim.dt or 0) <= 1:
        raise RefractalError(f"sim.dt must be seconds, above 0 and up to 1, not {cfg.sim.dt!r}")
    cfg.scene.num_envs, cfg.sim.device, cfg.sim.save_logs_to_file = width, device, False
    for path, part in _parts(cfg):
        if device == "cpu" and hasattr(part, "use_cuda_graph"):
            part.use_cuda_graph = False
        if reason := _why_unfit(part, cfg.sim.dt * cfg.decimation):
            raise RefractalError(f"{path} {reason}")


def _parts(cfg: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every config within one, by its dotted path. A task may keep assets outside its scene."""
    if is_dataclass(cfg) and not isinstance(cfg, type):
        yield path, cfg
        cfg = vars(cfg)
    elif isinstance(cfg, list | tuple):
        cfg = dict(enumerate(cfg))
    for key, inner in cfg.items() if isinstance(cfg, dict) else ():
        yield from _parts(inner, f"{path}.{key}".lstrip("."))


def _why_ignored(cfg: Any, path: str) -> str | None:
    """Why an override would change the scene's hash and nothing else."""
    if path.startswith("sim.physics_material") and isinstance(cfg.sim.physics, NewtonCfg):
        return "Newton does not read that; its default friction is sim.physics.default_shape_cfg.mu"
    match path.split("."):
        case ["scene", name, "init_state", *_] if isinstance(cfg, SceneSetup):
            if getattr(getattr(cfg.scene, name, None), "spawn", True) is None:
                return f"{name} starts as its USD file has it; use a scenario parameter"
    return _NOT_OVERRIDDEN.get(path)


def _override(cfg: Any, path: str, value: Any) -> None:
    for key in path.split("."):
        fields = cfg if isinstance(cfg, dict) else getattr(cfg, "__dict__", {})
        if key not in fields:
            raise RefractalError(f"override {path}: there is no {key}{did_you_mean(key, fields)}")
        cfg = fields[key]
    if value is not None and cfg is not None and not _alike(cfg, value):
        raise RefractalError(f"override {path}: {value!r} cannot replace a {type(cfg).__name__}")
    fields[key] = tuple(value) if isinstance(cfg, tuple) and value is not None else value


def _alike(old: Any, new: Any) -> bool:
    if isinstance(old, int | float) and not isinstance(old, bool):
        return type(new) in (int, float)
    kinds = (bool, str, list | tuple, Mapping)
    return any(isinstance(old, kind) and isinstance(new, kind) for kind in kinds)


def _why_unfit(asset: Any, step_sec: float) -> str | None:
    if num_spawn_variants(getattr(asset, "spawn", None)) > 1:
        return "differs between environments, so an episode would depend on its lane; spawn one"
    if getattr(asset, "terrain_type", None) == "generator":
        return "gives each environment other ground, so an episode would depend on its lane"
    if isinstance(asset, CameraCfg) and asset.update_period > step_sec:
        return "skips frames, but all lanes are rendered together; override its update_period to 0"
    return None


def named_files(cfg: Any) -> Iterator[Path]:
    """The local models and actuator networks that a config names."""
    for _, part in _parts(cfg):
        for value in (getattr(part, field, None) for field in _FILE_FIELDS):
            for name in value if isinstance(value, list | tuple) else [value]:
                if isinstance(name, str | Path) and "://" not in str(name):
                    if not Path(name).is_file():
                        raise RefractalError(
                            f"there is no file {name}; build its path from __file__"
                        )
                    yield Path(name).resolve()
