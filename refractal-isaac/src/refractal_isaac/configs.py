"""Preparing an Isaac Lab config, and refusing one under which lanes would not be alike."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from isaaclab.cloner import num_spawn_variants
from isaaclab.sensors import CameraCfg
from isaaclab.sim import SimulationCfg
from isaaclab.utils import configclass
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg
from isaaclab_physx.physics import PhysxCfg

from refractal import RefractalError, did_you_mean
from refractal_isaac.usd import files_of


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
    for path, value in sorted(overrides.items()):
        _override(cfg, path, value)
    cfg.scene.num_envs, cfg.sim.device, cfg.sim.save_logs_to_file = width, device, False
    renderers = [
        each.renderer_cfg for each in vars(cfg.scene).values() if isinstance(each, CameraCfg)
    ]
    for each in (cfg.sim.physics, *renderers):
        if device == "cpu" and hasattr(each, "use_cuda_graph"):
            each.use_cuda_graph = False
    for name, asset in vars(cfg.scene).items():
        if reason := _why_unfit(asset, cfg.sim.dt * cfg.decimation):
            raise RefractalError(f"scene.{name} {reason}")


def _override(cfg: Any, path: str, value: Any) -> None:
    if path in ("scene.num_envs", "sim.device"):
        raise RefractalError(f"override {path}: the plan decides that, from the resource_shape")
    for key in path.split("."):
        fields = cfg if isinstance(cfg, dict) else getattr(cfg, "__dict__", {})
        if key not in fields:
            raise RefractalError(f"override {path}: there is no {key}{did_you_mean(key, fields)}")
        cfg = fields[key]
    numbers = isinstance(cfg, int | float) and not isinstance(cfg, bool)
    if value is not None and cfg is not None and not _alike(cfg, value, numbers):
        raise RefractalError(f"override {path}: {value!r} cannot replace a {type(cfg).__name__}")
    fields[key] = tuple(value) if isinstance(cfg, tuple) and value is not None else value


def _alike(old: Any, new: Any, is_number: bool) -> bool:
    if is_number:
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


def spawned_files(scene: Any) -> Iterator[Path]:
    """The local USD files that a scene's config names, with all that they pull in."""
    for asset in vars(scene).values():
        holders: Sequence[Any] = (asset, getattr(asset, "spawn", None))
        for name in (getattr(holder, "usd_path", None) for holder in holders):
            if isinstance(name, str) and "://" not in name:
                if not Path(name).is_file():
                    raise RefractalError(f"there is no file {name}; build its path from __file__")
                yield from files_of(Path(name).resolve())
