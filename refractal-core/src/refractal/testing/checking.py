"""Running the adapter rules, and saying what each found."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Literal

import attrs
import numpy as np

from refractal.api.simulator import Adapter, BatchAdapter, Placement, Start
from refractal.errors import FAULTS, RefractalError, did_you_mean
from refractal.loop.lift import Lifted
from refractal.testing import (
    acting,
    bodies,
    episodes,
    friction,
    lanes,
    limits,
    primitives,
    seeing,
    sequences,
    undoing,
)
from refractal.testing.lab import Inapplicable, Lab, Opener, Subject
from refractal.testing.rig import Broken, seen_in

BUDGET = 20
_CALLS_SHOWN = 24

# A rule relies on those before it, so the first that is broken is the one to look at.
# One that holds may return what it could not try.
RULES: dict[str, Callable[[Lab], str | None]] = {
    rule.__name__: rule
    for rule in (
        episodes.observations_keep_their_form,
        episodes.repeatable,
        episodes.own_randomness,
        episodes.nothing_is_aliased,
        primitives.unknown_names_raise,
        primitives.capabilities_are_true,
        acting.writes_act,
        acting.writes_act_after_a_reset,
        episodes.reset_forgets,
        episodes.nothing_accumulates,
        episodes.first_frame_is_fresh,
        episodes.looking_changes_nothing,
        episodes.parameters_apply,
        primitives.scalings_multiply,
        primitives.a_zero_limit_is_a_limit,
        primitives.writes_read_back,
        primitives.writes_touch_only_their_target,
        limits.the_limit_is_the_one_that_binds,
        friction.contacts_use_the_friction,
        friction.friction_is_not_masked,
        friction.frictions_scale_together,
        bodies.added_mass_weighs,
        bodies.writes_wake_resting_bodies,
        bodies.poses_are_current,
        undoing.writes_are_taken_back,
        seeing.lights_are_all_listed,
        primitives.displacements_show_at_once,
        primitives.alternatives_keep_their_type,
        primitives.the_observation_is_finished,
        episodes.divergence_is_reported,
        lanes.lanes_are_independent,
        episodes.subclass_is_inert,
        sequences.any_order_works,
    )
}


@attrs.frozen(kw_only=True)
class Verdict:
    """`detail` is what was seen, why the rule was skipped, or what a pass leaves untried.

    `calls` led to a failure.
    """

    rule: str
    status: Literal["passed", "failed", "skipped"]
    promise: str
    usual_cause: str
    detail: str = ""
    calls: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.status != "failed":
            link = ", as " if self.status == "skipped" else ", but "
            return f"{self.rule}: {self.status}{link * bool(self.detail)}{self.detail}"
        cut = ["..."] * (len(self.calls) > _CALLS_SHOWN)
        calls = "".join(f"\n    {call}" for call in (*cut, *self.calls[-_CALLS_SHOWN:]))
        return (
            f"{self.rule}: failed\n  Rule: {self.promise}\n  Seen: {self.detail}\n"
            f"  Usual cause: {self.usual_cause}\n  Calls:{calls}"
        )


def check_subject(
    subject: Subject, budget: int, seed: int, skip: Collection[str]
) -> Iterator[Verdict]:
    for name in set(skip) - RULES.keys():
        raise RefractalError(f"there is no rule {name}{did_you_mean(name, RULES)}")
    lab = Lab(subject, max(budget, 1), seed)
    try:
        _prepare(lab)
        for name, rule in RULES.items():
            lab.calls.clear()
            yield _judge(name, rule, lab, name in skip)
    finally:
        _discard(lab)


def _prepare(lab: Lab) -> None:
    try:
        if lab.plain[1].report.diverged:
            raise Broken("its first step is reported as diverged")
        _ = lab.capabilities, lab.writes, lab.bounds
    except FAULTS as error:
        where = f" (the last call was {lab.calls[-1]})"
        raise RefractalError(f"no rule can be tried, as {seen_in(error)}{where}") from error


def _discard(lab: Lab) -> None:
    with suppress(*FAULTS):  # `repeatable` reports a `close` that raises
        lab.close()


def _judge(name: str, rule: Callable[[Lab], str | None], lab: Lab, is_waived: bool) -> Verdict:
    promise, cause = (" ".join(p.split()) for p in (inspect.getdoc(rule) or "").split("\n\n"))
    passed = Verdict(rule=name, status="passed", promise=promise, usual_cause=cause)
    try:
        if is_waived:
            raise Inapplicable("you asked for that")
        return attrs.evolve(passed, detail=rule(lab) or "")
    except Inapplicable as reason:
        return attrs.evolve(passed, status="skipped", detail=str(reason))
    except FAULTS as error:
        # The episode that went wrong, and the one before it; a shrunk sequence needs them all.
        resets = [i for i, call in enumerate(lab.calls) if call.startswith("reset(")]
        is_whole = len(resets) < 3 or rule in (
            sequences.any_order_works,
            lanes.lanes_are_independent,
        )
        calls = tuple(lab.calls[0 if is_whole else resets[-2] :])
        _discard(lab)  # so that the damage is not blamed on the next rule
        return attrs.evolve(passed, status="failed", detail=seen_in(error), calls=calls)


def opener_of(factory: Callable[..., Adapter | BatchAdapter]) -> Opener:
    """A factory of a `BatchAdapter` takes `placement`."""
    takes_placement = "placement" in inspect.signature(factory).parameters

    def opened(placement: Placement) -> BatchAdapter:
        made: list[Adapter] = []
        with ExitStack() as so_far:
            while len(made) < placement.width:
                new: object = factory(placement=placement) if takes_placement else factory()
                if not isinstance(new, Adapter | BatchAdapter):
                    raise Broken(f"the factory returned {new!r:.60}, which is no adapter")
                so_far.callback(new.close)
                if isinstance(new, Adapter):
                    made.append(new)
                    continue
                if not takes_placement and placement.width > 1:
                    raise Broken("the factory of a BatchAdapter must take the argument placement")
                so_far.pop_all()
                return new
            so_far.pop_all()
        return Lifted(made)

    return opened


def starts_of(scenarios: Sequence[Mapping[str, Any] | Start], seed: int) -> list[Start]:
    """At least three, which differ in their random streams if in nothing else."""
    if isinstance(scenarios, Mapping | Start):
        raise RefractalError("scenarios must be a sequence, such as [{'x': 0.1}, {'x': 0.2}]")
    given = list(scenarios or [{}])
    return [
        attrs.evolve(
            each if isinstance(each, Start) else Start(params=each),
            seed=number,
            rng=np.random.default_rng([seed, number]),
        )
        for number, each in enumerate(given if len(given) > 2 else (given * 3)[:3])
    ]


def check_adapter(
    factory: Callable[..., Adapter | BatchAdapter],
    scenarios: Sequence[Mapping[str, Any] | Start] = (),
    *,
    original: Callable[..., Adapter | BatchAdapter] | None = None,
    budget: int = BUDGET,
    seed: int = 0,
    skip: Collection[str] = (),
) -> list[Verdict]:
    """Every rule's verdict on the adapters that `factory` makes, from these scenarios' starts."""
    subject = Subject(
        open=opener_of(factory),
        starts=starts_of(scenarios, seed),
        original=original and opener_of(original),
    )
    return list(check_subject(subject, budget, seed, skip))
