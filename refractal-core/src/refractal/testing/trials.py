"""Episodes that a rule drives hard, to see what a write does. They are not observed."""

from collections.abc import Callable, Sequence
from functools import partial

import attrs
import numpy as np

from refractal.api.observation import Floats, Interface
from refractal.api.world import has_primitive
from refractal.errors import RefractalError
from refractal.testing.lab import STEPS, Lab, once
from refractal.testing.rig import gap
from refractal.testing.writes import FORCE, POSE, mass_of

Call = Callable[[], object]
# The least motion that is taken as proof, in metres, radians, or either in a second.
CLEARLY = 1e-3


def begin(lab: Lab) -> None:
    lab.reset(attrs.evolve(lab.subject.starts[0], interface=Interface(cameras=())))


def trace(
    lab: Lab,
    *calls: Call,
    actions: Sequence[Floats] = (),
    body: str | None = None,
) -> Floats:
    """After a reset and `calls`, a row for each step: the state, or the position of `body`.

    The rows are NaN from where the episode is over or has diverged, and all are if a call is
    refused, as several writes together may be.
    """
    begin(lab)
    actions = actions or [lab.action(number * 2 // STEPS) for number in range(STEPS)]
    rows = np.full((len(actions), 3 if body else len(lab.plain[0].state)), np.nan)
    try:
        for call in calls:
            call()
    except RefractalError:
        return rows
    for row, action in zip(rows, actions, strict=True):
        if lab.rig.over:
            break
        lab.act(action)
        if not lab.rig.reports[0].diverged:
            row[:] = lab.read(POSE, body)[:3] if body else lab.rig.state()
    return rows


def idle(lab: Lab, steps: int) -> list[Floats]:
    """Actions that leave the robot where an episode begins."""
    return [_resting_action(lab)] * steps


@once
def _resting_action(lab: Lab) -> Floats:
    begin(lab)
    low, high = lab.bounds
    resting = lab.world.resting_action() if has_primitive(lab.world, "resting_action") else 0 * low
    return np.asarray(np.clip(np.nan_to_num(resting), low, high))


def wait(lab: Lab, actions: Sequence[Floats]) -> Call:
    def call() -> None:
        calls = len(lab.calls)
        for action in actions:
            lab.act(action)
        lab.calls[calls + 1 :] = [f"and {len(actions) - 1} more steps"] * (len(actions) > 1)

    return call


def push(lab: Lab, body: str, *acceleration: float) -> Call:
    """A wrench, for each kilogram that the body has when it is applied."""

    def call() -> None:
        wrench = np.zeros(6)
        wrench[: len(acceleration)] = acceleration
        lab.call(FORCE.setter, body, (wrench * mass_of(lab.world, body)).tolist())

    return call


def nudge(lab: Lab, bodies: Sequence[str]) -> Call:
    """Far too little to move them, but an engine wakes a body that is pushed or moved."""

    def call() -> None:
        for body in bodies:
            now = lab.read(FORCE, body)
            lab.call(FORCE.setter, body, (now + 1e-7 * mass_of(lab.world, body)).tolist())

    return call


def write(lab: Lab, primitive: str, target: object, value: object) -> Call:
    return partial(lab.call, primitive, target, value)


def loose_bodies(lab: Lab) -> list[str]:
    """Those that can be both pushed and placed."""
    return [body for body in lab.targets(POSE) if body in lab.targets(FORCE)]


def is_whole(*traces: Floats) -> bool:
    return all(np.isfinite(each).all() for each in traces)


def same(lab: Lab, first: Floats, second: Floats) -> bool:
    return gap(first, second) <= lab.tolerance


def clearly_differ(lab: Lab, first: Floats, second: Floats) -> bool:
    """By so much that neither rounding nor an episode's end explains it."""
    return max(CLEARLY, 20 * lab.tolerance) < gap(first, second) < np.inf
