"""Random interleavings of resets, steps and writes, shrunk to the shortest that goes wrong."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

from refractal.errors import FAULTS
from refractal.testing.episodes import form_of
from refractal.testing.lab import Inapplicable, Lab
from refractal.testing.rig import Broken, seen_in
from refractal.testing.writes import agrees, shown

_LONGEST = 14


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


class _Session:
    """One adapter, and what it should read."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._form = lab, form_of(lab.plain[0])
        self._episode: list[Callable[[], object]] = []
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
        if lab.writes and not lab.rig.over:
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
        for name, value in () if self._lab.rig.over else self._lab.readings().items():
            if not agrees(value, self._expected[name]):
                raise Broken(f"{name} gives {shown(value)}, not {shown(self._expected[name])}")

    def compare_with_a_new_adapter(self) -> None:
        lab = self._lab
        if self._episodes < 2 or lab.rig.over:
            return
        lab.step()
        frame, calls = None if lab.rig.over else lab.rig.frame(), lab.calls[:]
        lab.fresh()
        for call in (*self._episode, lab.step):
            call()
        lab.calls[:], self._episodes = calls, 1
        self._episode.append(lab.step)
        if frame and form_of(frame) != self._form:
            raise Broken(f"{self._form} became {form_of(frame)}")
        for seen in (False, True) if frame else ():
            if frame and (found := lab.departure([frame], [lab.rig.frame()], seen)):
                raise Broken(
                    f"against that episode on a new adapter, {found.partition(' before')[0]}"
                )


def _machine(lab: Lab, failures: list[tuple[list[str], str]]) -> type:
    from hypothesis import strategies
    from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

    numbers = strategies.integers(0, max(len(lab.writes), 4) - 1)

    class Machine(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self.session, self.failed = _Session(lab), False

        def attempt(self, call: Callable[[], None]) -> None:
            try:
                call()
                self.session.check_readings()
            except FAULTS as error:
                seen = seen_in(error)
                failures.append((lab.calls[:], seen))
                self.failed = True
                raise Broken(seen) from None

        @initialize(number=numbers)
        def begin(self, number: int) -> None:
            self.attempt(partial(self.session.reset, number))

        @rule(call=strategies.sampled_from(["step", "reset"]), number=numbers)
        def act(self, call: str, number: int) -> None:
            self.attempt(partial(getattr(self.session, call), number))

        @rule(chosen=strategies.lists(numbers, min_size=1, max_size=6))
        def write(self, chosen: list[int]) -> None:
            for number in chosen:
                self.attempt(partial(self.session.write, number))

        def teardown(self) -> None:
            if not self.failed and self.session._episodes:
                self.attempt(self.session.compare_with_a_new_adapter)

    return Machine
