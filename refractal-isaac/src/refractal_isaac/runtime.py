"""Isaac Lab as a worker needs it: alone in its process, without a window, and quiet."""

import io
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import metadata
from typing import Any

import torch
import warp

from refractal import GlobalRandom, RefractalError

# The engine reaches into a task's reset and the solver's buffers, which change between releases.
if not (_found := metadata.version("isaaclab")).startswith("3.0."):
    raise RefractalError(f"the engine isaac needs Isaac Lab 3.0, not {_found}")

warp.config.log_level = warp.LOG_WARNING

# What decides the physics, by the class of its config.
_BACK_ENDS = {
    "NewtonCfg": ("newton", "mujoco-warp", "mujoco", "warp-lang"),
    "PhysxCfg": ("isaacsim",),
    "OvPhysxCfg": ("ovphysx",),
}
# Each is said of every healthy scene.
_CHATTER = ("Failed to get root com velocity", "Seed not set for the environment")

_alone = threading.Lock()
# Never closed, as closing Isaac Sim ends the process.
_launched = ExitStack()


def claim() -> None:
    if not _alone.acquire(blocking=False):
        raise RefractalError(
            "Isaac Lab allows one simulation in a process; use execution_mode: serial, and close"
            " one adapter before opening another"
        )


def release() -> None:
    from isaaclab.sim import SimulationContext

    try:
        SimulationContext.clear_instance()
    finally:
        _alone.release()


def launch(cfg: Any, cameras: bool = False) -> str:
    """Start what a config needs, and return the versions that its physics depends on.

    `cameras` readies Isaac Sim for those of a USD file, which cannot be read before it starts.
    """
    from isaaclab.app import launch_simulation, scan
    from isaaclab.utils import has_kit

    arguments = {"visualizer": "none", "livestream": 0, "device": cfg.sim.device}
    found = scan(cfg, arguments)
    kind = type(found.resolved_physics_cfg).__name__ if cfg.sim.physics else "PhysxCfg"
    if kind not in _BACK_ENDS:
        raise RefractalError(f"the physics back end {kind} is unknown, so it cannot be locked")
    needed = (*_BACK_ENDS[kind], *(["isaacsim"] if found.needs_kit else []))
    try:
        versions = [f"{name} {metadata.version(name)}" for name in dict.fromkeys(needed)]
    except metadata.PackageNotFoundError as error:
        raise RefractalError(
            f"its physics or its cameras need {error.name}, which is not installed; install it, or"
            " choose Newton for both"
        ) from None
    if found.needs_kit and "pxr" in sys.modules and not has_kit():
        raise RefractalError(
            "it needs Isaac Sim, which must start before pxr is imported; keep pxr and Isaac Lab's"
            " asset, sensor and environment classes out of the config module's imports, and put"
            " scenes on Newton in another catalog"
        )
    _launched.enter_context(launch_simulation(cfg, arguments | {"enable_cameras": cameras}))
    if kind == "NewtonCfg":
        versions.append(type(cfg.sim.physics.solver_cfg).__name__.removesuffix("Cfg"))
    return ", ".join([f"isaaclab {_found}", *versions])


@contextmanager
def quietly() -> Iterator[None]:
    """Isaac Lab prints its progress, and stdout is for a command's answer."""
    make_record = logging.getLogRecordFactory()

    def demote(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if str(record.msg).startswith(_CHATTER):
            record.levelno = -1
        return record

    logging.setLogRecordFactory(demote)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Newton shape color replacement")
            yield
    finally:
        logging.setLogRecordFactory(make_record)


@contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    """Isaac Lab draws from the global generators, which the lanes and the policy share."""
    gpus = [device] if device.startswith("cuda") else []
    with GlobalRandom(seed), torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[torch.device(gpu).index or 0].manual_seed(seed)
        yield


def generator_state(device: str) -> Any:
    return torch.cuda.get_rng_state(device) if device.startswith("cuda") else torch.get_rng_state()


def find_device(name: str | None) -> str:
    """A device of hardware.yaml. None is the CPU, even where there is a GPU."""
    if name is None:
        return "cpu"
    if name not in (found := [f"cuda:{n}" for n in range(torch.cuda.device_count())]):
        raise RefractalError(
            f"the plan puts it on {name}, but PyTorch finds {', '.join(found) or 'no GPU'}; install"
            " its CUDA build, or set the scene's VRAM figures to 0 for the CPU"
        )
    return name
