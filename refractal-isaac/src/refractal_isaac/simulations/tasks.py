"""An Isaac Lab task, with each lane's randomness its own and no reset but those asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import gymnasium
import numpy as np
import torch
import warp
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab.envs.mdp.actions.joint_actions import JointEffortAction
from isaaclab.utils.string import string_to_callable
from numpy.typing import NDArray

from refractal import ActionSpec, BatchReport, Floats, RefractalError, Start, whole_number
from refractal_isaac.parts.limits import Place
from refractal_isaac.parts.named import Joint, numbers
from refractal_isaac.runtime import generator_state, seeded
from refractal_isaac.simulations.base import Simulation

_SHARED_RANDOMNESS = (
    "the task draws random numbers as it steps or observes, from a generator that all lanes share;"
    " turn its noise off under overrides, and use perturbations instead"
)
_RESETS_OTHERS = (
    "resetting one lane changes the {} of the others; its reset, and its events of the modes reset"
    " and startup, must write only to the env_ids that they are given"
)


class TaskSimulation(Simulation):
    own_parameters = ("seed",)

    def __init__(self, cfg: Any) -> None:
        if problems := dict(_shared_terms(cfg)):
            listing = ", ".join(f"{path}: {value}" for path, value in problems.items())
            raise RefractalError(
                "parts of this task would make an episode depend on its lane or on other episodes;"
                f" use perturbations instead, and give it overrides: {{{listing}}}"
            )
        for term in _terms(cfg.events).values():
            if term.mode == "startup":  # which would tie a draw to a lane, for the whole run
                term.mode = "reset"
        cfg.seed = None
        with seeded(0, cfg.sim.device):
            self.env = _class_of(cfg)(cfg)
        try:
            super().__init__(cfg, self.env.scene)
            self._take_over(self.env)
            self._probe()
        except BaseException:
            self.close()  # Left to the collector, it would close whichever simulation came next.
            raise

    def _take_over(self, env: Any) -> None:
        self._streams = [np.random.default_rng(0)] * env.num_envs
        # The task would reset an ended lane within its step, before anything had read it.
        self._reset, env._reset_idx = env._reset_idx, lambda ids: None
        commands = getattr(env, "command_manager", None)
        self._commands = list(map(commands.get_term, commands.active_terms)) if commands else []
        for term in self._commands:
            term._resample = self._lane_by_lane(term._resample)
        if not isinstance(space := env.single_action_space, gymnasium.spaces.Box):
            raise RefractalError(f"its actions are a {type(space).__name__}, and not a Box")
        self._shape = (env.num_envs, *space.shape)
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        self.action_spec = ActionSpec(len(low), low=low, high=high)
        self.max_steps = int(env.max_episode_length)
        self._observed: NDArray[Any] | None = None

    def _own_stream(self, lane: int) -> AbstractContextManager[None]:
        return seeded(int(self._streams[lane].integers(2**32)), self.env.device)

    def _lane_by_lane(self, draw: Callable[[Any], None]) -> Callable[[Any], None]:
        def each(ids: Any) -> None:
            for lane in torch.arange(self.env.num_envs, device=self.env.device)[ids].split(1):
                with self._own_stream(int(lane)):
                    draw(lane)

        return each

    def _probe(self) -> None:
        """Play a step in lane 0, to find what the task does that its config does not show."""

        def start() -> NDArray[Any]:
            self.snapshot.restore(self.parts.ids([0]))
            self.begin([0], [Start()])
            self.changed([0])
            return np.array(self.states()[0])

        before = self.snapshot.read()
        # A reset may read limits that Isaac Lab only fills in during its first step.
        start()
        for (field, old), (_, new) in zip(before, self.snapshot.read(), strict=True):
            if not torch.allclose(old[1:], new[1:], atol=1e-6, equal_nan=True):
                raise RefractalError(_RESETS_OTHERS.format(field))
        self.step(actions := np.full((self.env.num_envs, self.action_spec.size), 0.5))
        first, model = start(), self._model()
        self.step(actions)
        self._pushed = {
            joint[:2]
            for joint in self.parts.driven.values()
            if joint.asset.actuators.target_command.effort.torch[0, joint.place]
        }
        stepped = np.array(self.states())
        self.changed([0])
        if not np.allclose(stepped[0], self.states()[0], atol=1e-4, equal_nan=True):
            raise RefractalError(
                "its observations keep a history, which one lane's reset would advance in all the"
                " others; turn that off under overrides, and keep it in the policy's memory"
            )
        if not np.allclose(first, start(), atol=1e-4, equal_nan=True):
            raise RefractalError("its reset leaves some of the last episode in the observation")
        if not np.allclose(stepped[1:], self.states()[1:], atol=1e-4, equal_nan=True):
            raise RefractalError(_RESETS_OTHERS.format("observations"))
        if drifting := [name for name, now in self._model().items() if now != model[name]]:
            raise RefractalError(
                f"each reset builds on the {', '.join(drifting)} that the last one left; have its"
                " event set an absolute value, as with operation: abs"
            )
        self.overflowed()

    def _model(self) -> dict[str, int]:
        """A hash of each array of Newton's model, which holds more than a snapshot restores."""
        model = getattr(self.scene.sim.physics_manager, "get_model", lambda: None)()
        return {
            name: hash(array.numpy().tobytes())
            for name, array in getattr(model, "__dict__", {}).items()
            if isinstance(array, warp.array)
        }

    def begin(self, lanes: Sequence[int], starts: Sequence[Start]) -> None:
        for lane, start in zip(lanes, starts, strict=True):
            seed = start.params.get("seed", int(start.rng.integers(2**32)))
            self._streams[lane] = np.random.default_rng(whole_number("seed", seed, 0, 2**63 - 1))
            with self._own_stream(lane):
                self._reset(self.parts.ids([lane]))
            # Some tasks stagger their time limits, for training's sake.
            self.env.episode_length_buf[lane] = self.returns[lane] = 0

    def step(self, actions: Floats) -> BatchReport:
        env, before = self.env, generator_state(self.env.device)
        observed, reward, ended, timed_out, extras = env.step(
            self.parts.tensor(actions).reshape(self._shape)
        )
        self._keep(observed, before)
        self.returns += numbers(reward)
        success = extras.get("success", extras.get("is_success"))
        if isinstance(env, ManagerBasedRLEnv) and "success" in env.termination_manager.active_terms:
            success = env.termination_manager.get_term("success")
        return BatchReport(
            success=None if success is None else numbers(success).reshape(env.num_envs) > 0,
            terminated=numbers(ended) > 0,
            truncated=numbers(timed_out) > 0,
        )

    def changed(self, lanes: Sequence[int]) -> None:
        super().changed(lanes)
        self._observed = None

    def states(self) -> NDArray[Any]:
        if self._observed is None:
            env, before = self.env, generator_state(self.env.device)
            if isinstance(env, ManagerBasedRLEnv):
                return self._keep(env.observation_manager.compute(update_history=True), before)
            return self._keep(env._compute_observations(), before)
        return self._observed

    def _keep(self, observed: Any, generator_before: Any) -> NDArray[Any]:
        if not torch.equal(generator_before, generator_state(self.env.device)):
            raise RefractalError(_SHARED_RANDOMNESS)
        if "policy" not in observed:
            raise RefractalError(f"it has no observation group policy, only {', '.join(observed)}")
        group = observed["policy"]
        terms = group.values() if isinstance(group, dict) else [group]
        flat = [term.flatten(1).float() for term in terms]
        self._observed = states = np.asarray(torch.cat(flat, 1).cpu().numpy())
        return states

    def hidden(self) -> list[Floats]:
        return [*super().hidden(), *(numbers(term.command.flatten(1)) for term in self._commands)]

    def commanded(self, joint: Joint) -> Sequence[Place] | None:
        actions = getattr(self.env, "action_manager", None)
        name = joint.asset.joint_names[joint.place]
        # Of two terms on one joint, the later has the last word.
        for term in map(actions.get_term, reversed(actions.active_terms)) if actions else ():
            is_own = type(term) is JointEffortAction and term._asset is joint.asset
            if is_own and term.cfg.clip and name in term._joint_names:
                # It clips the effort, after its scale and offset.
                return [Place.within(term._clip, term._joint_names.index(name))]
        return [] if joint[:2] in self._pushed else None

    def close(self) -> None:
        self.env.close()


def _terms(group: Any) -> dict[str, Any]:
    members = group if isinstance(group, dict) else getattr(group, "__dict__", {})
    return {name: term for name, term in members.items() if term is not None}


def _shared_terms(cfg: Any) -> Iterator[tuple[str, str]]:
    """Each override that a task needs before its lanes are independent."""
    for name, term in _terms(cfg.events).items():
        if term.mode in ("interval", "prestartup") or term.min_step_count_between_reset:
            yield f"events.{name}", "null"
    for name in _terms(getattr(cfg, "curriculum", None)):
        yield f"curriculum.{name}", "null"
    for name, group in _terms(getattr(cfg, "observations", None)).items():
        noisy = any(getattr(term, "noise", None) for term in _terms(group).values())
        if noisy and group.enable_corruption:
            yield f"observations.{name}.enable_corruption", "false"
    for name in ("action_noise_model", "observation_noise_model"):
        if getattr(cfg, name, None):
            yield name, "null"


def _class_of(cfg: Any) -> Any:
    """The config's own `class_type`, or else the class that is registered with it."""
    if own := getattr(cfg, "class_type", None):
        return string_to_callable(str(own)) if isinstance(own, str) else own
    for base in type(cfg).__mro__:
        for spec in gymnasium.registry.values():
            if spec.kwargs.get("env_cfg_entry_point") in (
                base,
                f"{base.__module__}:{base.__name__}",
            ):
                entry = spec.entry_point
                return string_to_callable(entry) if isinstance(entry, str) else entry
    raise RefractalError(
        f"no task is registered with {type(cfg).__name__}; give it class_type, its environment's"
        " class"
    )
