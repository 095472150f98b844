"""Rules that an episode owes nothing to other lanes, or to the order of earlier calls."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from refractal.api.observation import Floats, unstack
from refractal.api.world import has_primitive
from refractal.errors import FAULTS, describe
from refractal.loop.lift import world_of
from refractal.testing.frames import gap, shown, unlike
from refractal.testing.lab import STEPS, Call, Lab
from refractal.testing.rig import Broken, Inapplicable, seen_in
from refractal.testing.rules.episodes import BLAST, form_of
from refractal.testing.writes import FORCE, POSE, ROUNDING

_LONGEST = 14


def lanes_are_independent(lab: Lab) -> None:
    """An episode is the same in any lane, whatever its neighbour does.

    Lanes, or adapters, share a model, a buffer or a generator. Or a call ignores its lane, the
    order of `lanes` or a mask, or a pose includes its lane's origin.
    """
    lab.reset()
    if lab.worlds.max_envs == 1:
        raise Inapplicable("max_envs is 1")
    alone = _poses(lab, 0)
    try:
        _open_two_lanes(lab)
        # Ours comes second, and out of order.
        lab.reset_together({1: 1, 0: 0})
        _play_beside(lab, 0, 1)
        lab.reset(0, 1)
        lab.reset(1, 0)
        for body, pose in _poses(lab, 1).items():
            if gap(pose, alone[body]) > lab.tolerance + ROUNDING:
                usual = shown(alone[body])
                raise Broken(f"{body} is at {shown(pose)} in lane 1, and {usual} alone")
        _play_beside(lab, 1, 0)
    finally:
        lab.close()


def _open_two_lanes(lab: Lab) -> None:
    takes_two_adapters = bool(lab.adapters)
    lab.close()
    try:
        lab.fresh(width=2)
    except FAULTS as error:
        if not takes_two_adapters:
            raise
        # A run with two lanes would stop at the same place, so no wrong number can come of it.
        raise Inapplicable(f"a second adapter cannot be opened: {describe(error)}") from error


def _poses(lab: Lab, lane: int) -> dict[str, Floats]:
    world = world_of(lab.worlds, lane)
    bodies = [*lab.capabilities.get("bodies", ())] if has_primitive(world, POSE.getter) else []
    return {body: POSE.read(world, body) for body in (lab.targets(POSE) or bodies)[:3]}


def _play_beside(lab: Lab, ours: int, other: int) -> None:
    """The neighbour is written to, left idle, reset, left unobserved and blown up."""
    frames = [lab.frame(ours)]
    for number in range(len(lab.plain) - 1):
        if number == 2:
            lab.reset(2, other)
        for kind, target in lab.writes if number in (0, 2) else ():
            lab.write(kind, target, other)
        if number == 2 and ours and lab.explosive is not None:
            lab.accepts(FORCE.setter, lab.explosive, [BLAST] * 6, other)
        actions = {ours: lab.action(number * 2 // STEPS)}
        if number != 1:
            actions[other] = lab.action(3)
        observed = [ours] if number else [0, 1]
        lab.calls.append(f"step lanes {sorted(actions)}, to observe {observed}")
        lab.act_together(actions, observed)
        frames.append(lab.frame(ours))
        if not (number or lab.adapters or lab.over):
            _rows_match_lanes(lab)
    lab.expect_plain(frames, f"in lane {ours}, against the same episode alone")


def _rows_match_lanes(lab: Lab) -> None:
    worlds, lanes = lab.worlds, np.array([1, 0], np.intp)
    states = np.array(worlds.state_batch(lanes), float)
    observations = copy.deepcopy(worlds.observe_batch(lanes))
    for row, lane in enumerate(lanes.tolist()):
        frame = lab.frame(lane)
        if gap(states[row], frame.state) > lab.tolerance:
            raise Broken(f"row {row} of state_batch([1, 0]) is not lane {lane}'s")
        if field := unlike(unstack(observations, row), frame.observation, lab.tolerance):
            raise Broken(f"row {row} of {field} in observe_batch([1, 0]) is not lane {lane}'s")
        # Built-in predicates read these, and not the lane's own getter.
        if read := getattr(worlds, "get_body_pose_batch", None):
            for body, pose in _poses(lab, lane).items():
                found = np.array(read(body)[lane], float)
                size = min(len(found), len(pose))
                if gap(found[:size], pose[:size]) > lab.tolerance + ROUNDING:
                    raise Broken(
                        f"get_body_pose_batch({body!r}) gives {shown(found)} for lane {lane},"
                        f" whose get_body_pose gives {shown(pose)}"
                    )


def any_order_works(lab: Lab) -> None:
    """In any order of resets, steps and writes, each value reads as it was last written, and the
    last episode equals the same one on a new adapter.

    One primitive undoes another, or a reset restores only what was changed in the usual order.
    """
    if not find_spec("hypothesis"):
        raise Inapplicable("it needs hypothesis, which is not installed")
    import hypothesis
    from hypothesis.stateful import run_state_machine_as_test

    failures: list[tuple[list[str], str]] = []
    settings = hypothesis.settings(
        max_examples=lab.budget + 1,  # the first is always the simplest
        stateful_step_count=_LONGEST,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
    )
    machine: Any = hypothesis.seed(lab.seed)(_machine(lab, failures))
    with suppress(Broken, hypothesis.errors.Flaky):
        run_state_machine_as_test(machine, settings=settings)  # type: ignore[no-untyped-call,unused-ignore]
    if failures:
        lab.calls[:], seen = min(failures, key=lambda failure: len(failure[0]))
        raise Broken(seen)


class _Expectation:
    """One adapter, and what it should read."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._form = lab, form_of(lab.plain[0])
        self._episode: list[Call] = []
        self._expected: dict[str, Any] = {}
        self._episodes = 0

    def reset(self, number: int) -> None:
        if not self._episodes:
            self._lab.calls.clear()
            self._lab.fresh()
        self._episodes += 1
        self._episode.clear()
        self._do(partial(self._lab.reset, number))
        self._expected = self._lab.readings()

    def step(self, number: int) -> None:
        self._do(partial(self._lab.step, number))

    def write(self, number: int) -> None:
        lab = self._lab
        if lab.writes and not lab.over:
            kind, target = lab.writes[number % len(lab.writes)]
            wanted = self._do(partial(lab.write, kind, target))
            if kind.lasting and wanted is not None:
                now = lab.readings()
                self._expected |= {name: now[name] for name in lab.shared_with(kind, target)}
                self._expected[f"{kind.getter}({target!r})"] = wanted

    def _do(self, call: Callable[[], Any]) -> Any:
        answer = call()
        self._episode.append(call)
        return answer

    def check_readings(self) -> None:
        for name, wanted, found in () if self._lab.over else self._lab.drifts(self._expected):
            raise Broken(f"{name} gives {found}, not {wanted}")

    def compare_with_a_new_adapter(self) -> None:
        lab = self._lab
        if self._episodes < 2 or lab.over:
            return
        lab.step()
        frame, calls = None if lab.over else lab.frame(), lab.calls[:]
        lab.fresh()
        for call in (*self._episode, lab.step):
            call()
        lab.calls[:], self._episodes = calls, 1
        self._episode.append(lab.step)
        if frame is None:
            return
        if form_of(frame) != self._form:
            raise Broken(f"{self._form} became {form_of(frame)}")
        lab.expect_alike(frame, lab.frame(), "against that episode on a new adapter")


def _machine(lab: Lab, failures: list[tuple[list[str], str]]) -> type:
    from hypothesis import strategies
    from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

    numbers = strategies.integers(0, max(len(lab.writes), 4) - 1)

    class Machine(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self.expectation, self.failed = _Expectation(lab), False

        def attempt(self, call: Callable[..., None], *numbers: int) -> None:
            try:
                call(*numbers)
                self.expectation.check_readings()
            except FAULTS as error:
                seen = seen_in(error)
                failures.append((lab.calls[:], seen))
                self.failed = True
                raise Broken(seen) from None

        @initialize(number=numbers)
        def begin(self, number: int) -> None:
            self.attempt(self.expectation.reset, number)

        @rule(call=strategies.sampled_from(["step", "reset"]), number=numbers)
        def act(self, call: str, number: int) -> None:
            self.attempt(getattr(self.expectation, call), number)

        @rule(chosen=strategies.lists(numbers, min_size=1, max_size=6))
        def write(self, chosen: list[int]) -> None:
            for number in chosen:
                self.attempt(self.expectation.write, number)

        def teardown(self) -> None:
            if not self.failed and self.expectation._episodes:
                self.attempt(self.expectation.compare_with_a_new_adapter)

    return Machine
