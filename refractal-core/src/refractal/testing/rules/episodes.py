"""Rules for resets, steps and observations."""

import copy
from typing import Any

import attrs
import numpy as np

from refractal.api.observation import Interface, digest_observation
from refractal.api.simulator import Start
from refractal.errors import FAULTS
from refractal.testing.frames import (
    VIEWS,
    Frame,
    distance,
    fields_of,
    gap,
    in_sight,
    in_state,
    shown,
)
from refractal.testing.lab import STEPS, Lab, Write
from refractal.testing.rig import Broken, Inapplicable
from refractal.testing.writes import FORCE, KINDS

UNKNOWN = "no_such_name"
# A force or a torque that nothing withstands.
BLAST = 1e30
_LONG = 200


def form_of(frame: Frame) -> dict[str, str]:
    observation = frame.observation
    if not isinstance(observation.get("states"), np.ndarray):
        raise Broken("the observation has no array under `states`")
    if frame.state.ndim != 1:
        raise Broken(f"the state has the shape {frame.state.shape}, and is no vector")
    if not isinstance(images := observation.get("images", {}), dict):
        raise Broken("`images` is no dict of cameras; give {} if there is none")
    for camera, image in images.items():
        if getattr(image, "dtype", None) != np.uint8 or np.shape(image)[2:] != (3,):
            raise Broken(f"the image of {camera} is no uint8 array of height x width x 3")
    fields = {"state()": frame.state} | fields_of(observation)
    return {
        name: "text" if isinstance(value, str) else f"{np.asarray(value).dtype} {np.shape(value)}"
        for name, value in fields.items()
    }


def observations_keep_their_form(lab: Lab) -> None:
    """Observations are well formed, and keep their fields, shapes and types.

    The reset and the step build their observations with different code.
    """
    first, states = form_of(lab.plain[0]), lab.plain[0].observation["states"]
    if states.dtype.kind == "f" and np.isnan(states).any():
        raise Broken(f"`states` begins as {shown(states.ravel())}")
    for frame in (*lab.plain, *lab.play(1)):
        if frame.observation and (form := form_of(frame)) != first:
            raise Broken(f"{first} became {form}")


def repeatable(lab: Lab) -> None:
    """Two new adapters play one episode alike, within the declared tolerance.

    An unseeded generator, the clock or threads reach the physics. If that cannot be helped, declare
    a `tolerance`.
    """
    if not 0 <= lab.tolerance < float("inf"):
        raise Broken(f"the tolerance is {lab.tolerance}, which promises nothing")
    lab.fresh()
    lab.expect_plain(lab.play(), "between two new adapters")


def own_randomness(lab: Lab) -> None:
    """An episode depends on no global random generator.

    Something calls `np.random` or `random`, perhaps in the constructor. Draw from `start.rng`, or
    seed them from it in each call that uses them.
    """
    lab.fresh(ambient=1)
    lab.expect_plain(lab.play(), "with the global generators seeded otherwise")
    lab.ambient = 0


def nothing_is_aliased(lab: Lab) -> None:
    """Later steps leave an observation alone, and editing it or a past action changes nothing.

    `observe` returns a view of the simulator's memory, or a buffer or dict that it fills again, or
    `step` keeps the action's array. Copy it.
    """
    lab.reset()
    held = lab.observe()
    digest = digest_observation(held)
    move_on(lab)
    later = lab.observe()
    if digest_observation(held) != digest:
        raise Broken("an observation changed when the world was stepped and observed again")
    expected = digest_observation(later)
    is_steady = digest_observation(lab.observe()) == expected
    state = lab.state()
    for array in fields_of(later).values():
        if isinstance(array, np.ndarray) and array.flags.writeable:
            array[...] = 7
    lab.calls.append("overwrite the observation")
    has_moved = gap(lab.state(), state)
    if has_moved or (is_steady and digest_observation(lab.observe()) != expected):
        raise Broken("overwriting an observation changed the world, or the next observation")
    # The first and the last are played alike, so that a leak through reset is not blamed here.
    plays, usual = [], lab.litter
    for litter in (usual, -usual, usual):
        lab.litter = litter
        plays.append(lab.play())
    for view in VIEWS:
        found = lab.departure(plays[1], plays[2], view)
        if found and not lab.departure(plays[0], plays[2], view):
            raise Broken(f"with other numbers put in an action's array after its step, {found}")


def move_on(lab: Lab) -> None:
    lab.step()
    if lab.over:
        lab.reset(1)


def reset_forgets(lab: Lab) -> None:
    """An episode after others equals the same episode alone, and every write is undone.

    `reset` restores positions, but not velocities, counters, flags, controllers, edits to the
    model or a parameter's default.
    """
    lab.expect_plain(lab.play(), "against the first episode of a new adapter", in_state)
    before = lab.readings()
    lab.play(1, lab.writes)
    lab.expect_plain(lab.play(), "after another episode", in_state)
    for name, old, new in lab.drifts(before):
        raise Broken(f"{name} was {old}, and is {new} after a reset")
    if lab.starts[0].params:
        _defaults_return(lab)


def _defaults_return(lab: Lab) -> None:
    """Two scenario sets of one scene need not set the same parameters."""
    bare = attrs.evolve(lab.starts[0], params={})
    lab.fresh()
    try:
        alone = lab.play(bare)
    except FAULTS:  # it has no defaults
        return
    lab.reset(1)
    if found := lab.departure(lab.play(bare), alone, in_state):
        raise Broken(f"with no parameters, after an episode that had some, {found}")


def nothing_accumulates(lab: Lab) -> None:
    """Many resets leave no trace.

    A parameter is applied as a change to the present value, something is added on each reset, or
    a count of steps goes on.
    """
    lab.reset()
    before, calls, count = lab.readings(), len(lab.calls), 5 * lab.budget
    for number in range(count):
        lab.reset(number)
        lab.step(number, observe=False)
    lab.calls[calls:] = [f"reset and step {count} times"]
    lab.expect_plain(lab.play(), f"after {count} resets", in_state)
    for name, old, new in lab.drifts(before):
        raise Broken(f"{name} drifted from {old} to {new}")


def first_frame_is_fresh(lab: Lab) -> None:
    """The first observation after a reset shows the new episode, and later ones follow it.

    It is cached from the last step or from the reset, or the renderer lags a frame behind.
    """
    first, last = lab.plain[0], lab.plain[-1]
    if (
        len({digest_observation(frame.observation) for frame in lab.plain}) == 1
        and first.observation["states"].size
        and (size := gap(first.state, last.state)) > lab.tolerance
    ):
        raise Broken(f"in {STEPS} steps the state moved by {size:.3g}, and the observation stayed")
    lab.play(1)
    lab.expect_plain(lab.play(), "after another episode", in_sight)
    lab.reset(1)
    lab.step(observe=False)
    lab.expect_plain(lab.play(), "after an episode whose last step was not observed", in_sight)


def looking_changes_nothing(lab: Lab) -> None:
    """The physics is the same whether or not, and through which cameras, it is observed.

    Rendering or observing steps the simulator, or draws from the world's random stream.
    """
    lab.reset()
    for number in range(steps := len(lab.plain) - 1):
        lab.step(number * 2 // STEPS, observe=number == steps - 1)
    lab.expect_alike(lab.frame(), lab.plain[-1], "with only the last step observed")
    blind = attrs.evolve(lab.starts[0], interface=Interface(cameras=()))
    lab.expect_plain(lab.play(blind), "for a checkpoint that is sent no camera", in_state)


def parameters_apply(lab: Lab) -> str | None:
    """Each scenario parameter changes the episode, and an unknown one raises.

    `reset` reads the parameters that it knows with a default, and ignores the rest. Or a size is
    written, and the engine's collision bounds stay those of the old one.
    """
    first, *others = lab.starts
    # Two plays of an inexact engine differ whatever the parameters are.
    noise = _distances(lab.play(), lab.plain) if lab.tolerance else {}
    lab.reset()
    before, untried = lab.readings(), []
    for name, value in first.params.items():
        values = [s.params[name] for s in others if s.params.get(name, value) != value]
        if not values:
            untried.append(name)
            continue
        other = attrs.evolve(first, params={**first.params, name: values[-1]})
        frames = lab.play(other)
        moved = _distances(frames, lab.plain)
        if not (
            any(size > 1000 * noise.get(field, 0) for field, size in moved.items())
            or lab.departure(frames, lab.plain)
            or any(lab.drifts(before))
            or _shows_anywhere(lab, first, other)
            or _shows_later(lab, first, other)
        ):
            raise Broken(f"{name} = {value!r} and {values[-1]!r} give the same episode")
    try:
        lab.reset(attrs.evolve(first, params={**copy.deepcopy(first.params), UNKNOWN: 1.0}))
    except FAULTS:
        return f"no second value was given for {', '.join(untried)}" if untried else None
    raise Broken(f"a reset with the parameter {UNKNOWN} raised nothing")


def _distances(ours: list[Frame], theirs: list[Frame]) -> dict[str, float]:
    """The most that each field differs between two episodes."""
    found: dict[str, float] = {}
    for pair in zip(ours, theirs, strict=False):
        first, second = ({"state()": f.state} | fields_of(f.observation) for f in pair)
        for name in first.keys() & second.keys():
            found[name] = max(found.get(name, 0), distance(first[name], second[name]))
    return found


def _shows_anywhere(lab: Lab, first: Start, other: Start) -> bool:
    """Whether any getter shows it, of all targets and not only the sampled ones."""
    found: list[list[Any]] = []
    for start in (first, other):
        lab.reset(start)
        found.append([lab.read(k, t) for k in KINDS for t in lab.targets(k)])
    return any(gap(one, other) > lab.tolerance for one, other in zip(*found, strict=True))


def _shows_later(lab: Lab, first: Start, other: Start) -> bool:
    """A size, say, acts only once something lands on it or is pushed against it."""
    calls = len(lab.calls)
    pushes = [[(FORCE, body)] for body in lab.targets(FORCE)[: 1 + lab.budget // 4]]
    for writes in ([], *pushes):
        ours, theirs = (_long_play(lab, start, writes) for start in (first, other))
        if lab.departure(ours, theirs):
            return True
    lab.calls[calls:] = [f"and both for {_LONG} steps, with and without a push"]
    return False


def _long_play(lab: Lab, start: Start, writes: list[Write]) -> list[Frame]:
    lab.reset(start)
    for write in writes:
        lab.write(*write)
    frames = []
    for number in range(1, _LONG + 1):
        lab.step(number // 25, observe=(is_seen := number % 20 == 0))
        if is_seen or lab.over:
            frames.append(lab.frame())
        if lab.over:
            break
    return frames


def subclass_is_inert(lab: Lab) -> None:
    """With nothing perturbed, a benchmark's subclass plays as the benchmark does.

    It overrides `reset`, `step` or the observation, and changes something on the way.
    """
    if lab.original is None:
        raise Inapplicable("it replaces no other class")
    try:
        lab.fresh(opener=lab.original)
        lab.expect_plain(lab.play(), "against the class that it replaces")
    finally:
        lab.close()


def divergence_is_reported(lab: Lab) -> None:
    """A simulation that blows up says so, and the next reset mends it.

    The engine restarts itself, yields NaN or raises. Report `diverged`.
    """
    (_, body), *_ = lab.need_writes(FORCE)
    lab.reset()
    if not lab.accepts(FORCE.setter, body, [BLAST] * 6):
        raise Inapplicable("it refuses a push that would blow it up")
    for _ in range(2):
        lab.step()
    if not lab.reports[0].diverged:
        largest = np.abs(lab.state()).max()
        if not np.isfinite(largest):
            raise Broken("the state is not finite, and no step reported that")
        if largest < 10 * (1 + np.abs(lab.plain[-1].state).max()):
            raise Broken("the world looks healthy after a push that nothing could withstand")
    lab.expect_plain(lab.play(), "after an episode that blew up", in_state)
    lab.explosive = body
