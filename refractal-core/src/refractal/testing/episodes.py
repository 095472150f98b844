"""Rules for resets, steps and observations. Each docstring is the promise and the usual cause."""

import copy

import attrs
import numpy as np

from refractal.catalog.interface import Interface
from refractal.episode.fields import digest_observation
from refractal.testing.lab import STEPS, Broken, Inapplicable, Lab
from refractal.testing.rig import Frame, gap
from refractal.testing.writes import FORCE, KINDS, agrees, shown

UNKNOWN = "no_such_name"


def form_of(frame: Frame) -> dict[str, str]:
    observation = frame.observation
    if not isinstance(observation.get("states"), np.ndarray):
        raise Broken("the observation has no array under `states`")
    for camera, image in observation.get("images", {}).items():
        if getattr(image, "dtype", None) != np.uint8 or np.shape(image)[2:] != (3,):
            raise Broken(f"the image of {camera} is no uint8 array of height x width x 3")
    arrays = {"state()": frame.state, "states": observation["states"]} | observation.get(
        "images", {}
    )
    return {name: f"{array.dtype} {array.shape}" for name, array in arrays.items()}


def observations_keep_their_form(lab: Lab) -> None:
    """Observations are well formed, and keep their fields, shapes and types.

    The reset and the step build their observations with different code.
    """
    first = form_of(lab.plain[0])
    for frame in (*lab.plain, *lab.play(1)):
        if (form := form_of(frame)) != first:
            raise Broken(f"{first} became {form}")


def repeatable(lab: Lab) -> None:
    """Two new adapters play one episode alike, within the declared tolerance.

    An unseeded generator, the clock or threads reach the physics. If that cannot be helped, declare
    a `tolerance`.
    """
    lab.fresh()
    lab.expect_plain(lab.play(), "between two new adapters")


def own_randomness(lab: Lab) -> None:
    """An episode depends on no global random generator.

    Something calls `np.random` or `random`. Draw from `start.rng`, or seed them from it.
    """
    lab.fresh()
    lab.expect_plain(lab.play(ambient=1), "with the global generators seeded otherwise")


def nothing_is_aliased(lab: Lab) -> None:
    """Later steps leave an observation alone, and editing one leaves the world alone.

    `observe` returns a view of the simulator's memory, or a buffer that it fills again. Copy it.
    """
    lab.reset()
    held = lab.rig.observe()
    digest = digest_observation(held)
    lab.step()
    later = lab.rig.observe()
    if digest_observation(held) != digest:
        raise Broken("an observation changed when the world was stepped and observed again")
    state, expected = lab.rig.state(), digest_observation(later)
    for array in (later["states"], *later.get("images", {}).values()):
        if array.flags.writeable:
            array[...] = 7
    lab.calls.append("overwrite the observation")
    if gap(lab.rig.state(), state) or digest_observation(lab.rig.observe()) != expected:
        raise Broken("overwriting an observation changed the world, or the next observation")


def reset_forgets(lab: Lab) -> None:
    """An episode after others equals the same episode alone, and every write is undone.

    `reset` restores positions, but not velocities, counters, controllers or edits to the model.
    """
    lab.expect_plain(lab.play(), "against the first episode of a new adapter", False)
    before = lab.readings()
    lab.play(1, lab.writes)
    lab.expect_plain(lab.play(), "after another episode", False)
    for name, value in lab.readings().items():
        if not agrees(value, before[name]):
            raise Broken(f"{name} was {shown(before[name])}, and is {shown(value)} after a reset")


def nothing_accumulates(lab: Lab) -> None:
    """Many resets leave no trace.

    A parameter is applied as a change to the present value, or something is added on each reset.
    """
    lab.reset()
    before, calls, count = lab.readings(), len(lab.calls), 5 * lab.budget
    for number in range(count):
        lab.reset(number)
    lab.calls[calls:] = [f"reset {count} times"]
    lab.expect_plain(lab.play(), f"after {count} resets", False)
    for name, value in lab.readings().items():
        if not agrees(value, before[name]):
            raise Broken(f"{name} drifted from {shown(before[name])} to {shown(value)}")


def first_frame_is_fresh(lab: Lab) -> None:
    """The first observation after a reset shows the new episode.

    It is cached from the last step, or the renderer lags a frame behind.
    """
    lab.play(1)
    lab.expect_plain(lab.play(), "after another episode", True)


def looking_changes_nothing(lab: Lab) -> None:
    """The physics is the same whether or not, and through which cameras, it is observed.

    Rendering or observing steps the simulator, or draws from the world's random stream.
    """
    lab.reset()
    for number in range(steps := len(lab.plain) - 1):
        lab.step(number * 2 // STEPS, observe=number == steps - 1)
    for seen in (False, True):
        if found := lab.departure([lab.rig.frame()], lab.plain[-1:], seen):
            raise Broken(f"with only the last step observed, {found.partition(' before')[0]}")
    start = lab.subject.starts[0]
    blind = attrs.evolve(start, interface=Interface(cameras=()))
    lab.expect_plain(lab.play(blind), "for a checkpoint that is sent no camera", False)


def parameters_apply(lab: Lab) -> None:
    """Each scenario parameter changes the episode, and an unknown one raises.

    `reset` reads the parameters that it knows with a default, and ignores the rest.
    """
    first, *others = lab.subject.starts
    lab.reset()
    before = lab.readings()
    for name, value in first.params.items():
        values = [s.params[name] for s in others if s.params.get(name, value) != value]
        if not values:
            continue
        frames = lab.play(attrs.evolve(first, params={**first.params, name: values[-1]}))
        read = any(not agrees(now, before[key]) for key, now in lab.readings().items())
        if not (read or _differs_at_all(frames, lab.plain)) and not _shows_anywhere(
            lab, name, values[-1]
        ):
            raise Broken(f"{name} = {value!r} and {values[-1]!r} give the same episode")
    try:
        lab.reset(attrs.evolve(first, params={**copy.deepcopy(first.params), UNKNOWN: 1.0}))
    except Exception:
        return
    raise Broken(f"a reset with the parameter {UNKNOWN} raised nothing")


def _differs_at_all(ours: list[Frame], theirs: list[Frame]) -> bool:
    digests = ([digest_observation(attrs.asdict(f)) for f in frames] for frames in (ours, theirs))
    return next(digests) != next(digests)


def _shows_anywhere(lab: Lab, name: str, value: object) -> bool:
    """Whether any getter shows it, of all targets and not only the sampled ones."""
    first, found = lab.subject.starts[0], []
    for start in (first, attrs.evolve(first, params={**first.params, name: value})):
        lab.reset(start)
        world = lab.rig.world()
        found.append([k.read(world, t).tolist() for k in KINDS for t in lab.targets(k)])
    return found[0] != found[1]


def lanes_are_independent(lab: Lab) -> None:
    """An episode is the same in any lane, whatever its neighbour does.

    Lanes, or adapters, share a model, a buffer or a generator, or a write ignores its lane.
    """
    if lab.rig.worlds.max_envs == 1:
        raise Inapplicable("max_envs is 1")
    writes, steps = lab.writes, len(lab.plain) - 1
    try:
        lab.fresh(width=2)
        for ours, other in ((0, 1), (1, 0)):
            lab.reset(0, ours)
            lab.reset(1, other)
            frames = [lab.rig.frame(ours)]
            for number in range(steps):
                if number == steps // 2:
                    lab.reset(2, other)
                for kind, target in writes if number in (0, steps // 2) else ():
                    lab.write(kind, target, other)
                lab.calls.append("step both")
                lab.rig.step({ours: lab.action(number * 2 // STEPS), other: lab.action(3)})
                frames.append(lab.rig.frame(ours))
            lab.expect_plain(frames, f"in lane {ours}, against the same episode alone")
    finally:
        lab.close()


def subclass_is_inert(lab: Lab) -> None:
    """With nothing perturbed, a benchmark's subclass plays as the benchmark does.

    It overrides `reset`, `step` or the observation, and changes something on the way.
    """
    if lab.subject.original is None:
        raise Inapplicable("it replaces no other class")
    try:
        lab.fresh(opener=lab.subject.original)
        lab.expect_plain(lab.play(), "against the class that it replaces")
    finally:
        lab.close()


def divergence_is_reported(lab: Lab) -> None:
    """A simulation that blows up says so, and the next reset mends it.

    The engine restarts itself or yields NaN, and raises nothing. Report `diverged`.
    """
    (_, body), *_ = lab.need_writes(FORCE)
    lab.reset()
    lab.calls.append(f"apply_force({body!r}, [1e30, 1e30, 1e30, 1e30, 1e30, 1e30])")
    lab.rig.world().apply_force(body, [1e30] * 6)
    for _ in range(2):
        lab.step()
    if lab.rig.over.get(0) != "diverged":
        largest = np.abs(lab.rig.state()).max()
        if not np.isfinite(largest):
            raise Broken("the state is not finite, and no step reported that")
        if largest < 10 * (1 + np.abs(lab.plain[-1].state).max()):
            raise Broken("the world looks healthy after a push that nothing could withstand")
    lab.expect_plain(lab.play(), "after an episode that blew up", False)
