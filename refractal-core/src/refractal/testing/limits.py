"""Whether an actuator's limit is the one that holds it back."""

from collections.abc import Sequence

import numpy as np

from refractal.api.observation import Floats
from refractal.errors import FAULTS
from refractal.testing.lab import STEPS, Inapplicable, Lab
from refractal.testing.rig import Broken, gap
from refractal.testing.trials import Call, clearly_differ, is_whole, same, trace, write
from refractal.testing.writes import LIMIT

_SLIGHT = 0.9
# An action that has no bound is tried at this size.
_LARGE = 100.0


def the_limit_is_the_one_that_binds(lab: Lab) -> str | None:
    """An actuator that delivers all that it can is weakened by any factor below 1.

    The engine keeps several limits, as on the control, the actuator and the joint, and the one that
    is read and scaled is not the tightest.
    """
    names = [name for _, name in lab.need_writes(LIMIT)]
    high = [_ends(lab)[1]] * STEPS
    full, unreached = trace(lab, actions=high), []
    for name in names:
        if not same(lab, trace(lab, _scaled(lab, name, _SLIGHT), actions=high), full):
            continue
        unreached.append(name)
        if (share := _constant_share(lab, name, full)) and _is_clamped(lab, name):
            trace(lab, _scaled(lab, name, _SLIGHT), actions=high)
            raise Broken(
                f"whatever the action, {name} delivers at most {share:.3g} of its limit, so a"
                " factor above that does nothing"
            )
    if unreached == names:
        raise Inapplicable("no actuator reached its limit")
    return f"{', '.join(unreached)} did not reach a limit" if unreached else None


def acts(lab: Lab) -> bool | None:
    """With every limit at 0, only the actuators that have none can still answer to the action."""
    low, high = _ends(lab)
    actions, off = (
        [high] * STEPS + [low] * STEPS,
        [_scaled(lab, n, 0.0) for n in lab.targets(LIMIT)],
    )
    full = trace(lab, actions=actions)
    if not same(lab, trace(lab, *off, actions=actions), full):
        return True
    declared = len(LIMIT.declared(lab.capabilities))
    if len(high) > declared:  # some of the action may move the robot by other means
        return None
    first = full[:STEPS]
    turned = (trace(lab, actions=_with(high, i, low[i], STEPS)) for i in range(len(high)))
    felt = sum(clearly_differ(lab, each, first) for each in turned)
    return False if felt > declared - len(off) else None


def _ends(lab: Lab) -> tuple[Floats, Floats]:
    low, high = lab.bounds
    far_low, far_high = np.minimum(high, 0) - _LARGE, np.maximum(low, 0) + _LARGE
    return np.where(np.isinf(low), far_low, low), np.where(np.isinf(high), far_high, high)


def _scaled(lab: Lab, name: str, factor: float) -> Call:
    return write(lab, LIMIT.setter, name, factor)


def _with(action: Floats, entry: int, value: float, steps: int) -> Sequence[Floats]:
    changed = action.copy()
    changed[entry] = value
    return [changed] * steps


def _constant_share(lab: Lab, name: str, full: Floats) -> float | None:
    """The share of its limit that it delivers at both ends of the action, however it has moved.

    A servo has none: it may stay under its limit, but its force varies.
    """
    low, high = _ends(lab)

    def shortfall(factor: float) -> float:
        return gap(trace(lab, _scaled(lab, name, factor), actions=[high]), full[:1])

    felt, share = 2.0**-10, _SLIGHT
    if not max(0.01, 1e3 * lab.tolerance) < shortfall(felt) < np.inf:
        return None
    while share > 1.002 * felt:
        middle = (felt * share) ** 0.5
        felt, share = (middle, share) if shortfall(middle) > lab.tolerance else (felt, middle)
    swing = [high] * 4 * STEPS + [low] * 4 * STEPS
    free = trace(lab, actions=swing)
    capped = trace(lab, _scaled(lab, name, share), actions=swing)
    return share if is_whole(free) and same(lab, capped, free) else None


def _is_clamped(lab: Lab, name: str) -> bool:
    """Whether the entry of the action that drives it gets no more out of it beyond its end."""
    (low, high), off = _ends(lab), _scaled(lab, name, 0.0)
    full, limp = trace(lab, actions=[high]), trace(lab, off, actions=[high])
    for entry in range(len(high)):
        turned = _with(high, entry, low[entry], 1)
        if same(lab, trace(lab, actions=turned), full):
            continue
        if not same(lab, trace(lab, off, actions=turned), limp):
            continue
        try:
            beyond = trace(lab, actions=_with(high, entry, 2 * high[entry] - low[entry], 1))
        except FAULTS:  # it need not take an action that is out of bounds
            return False
        return same(lab, beyond, full)
    return False
