"""Rules for what primitives take, declare and read back."""

import inspect
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

import numpy as np

from refractal.api.observation import Floats
from refractal.api.world import PRIMITIVES, World, Worlds, has_primitive
from refractal.errors import FAULTS, RefractalError
from refractal.testing.frames import agrees, digest_of, gap, in_state, shown, unlike
from refractal.testing.lab import STEPS, Lab
from refractal.testing.rig import Broken, Inapplicable
from refractal.testing.rules.episodes import UNKNOWN, move_on
from refractal.testing.writes import CAMERA, FORCE, FRICTION, KINDS, LIGHT, LIMIT, MASS, POSE, Kind

_SECTIONS = {"alternatives", *(kind.section for kind in KINDS)}
# Short words, which an adapter's own keys could resemble by chance.
_PARTS = {part for kind in KINDS for part in kind.parts}


def primitives_take_their_arguments(lab: Lab) -> None:
    """Each primitive can be called with the arguments that its protocol gives it.

    It lacks one or needs another, or a method of the simulator's own has a primitive's name. Set
    that name to None if it is not meant as one.
    """
    lab.reset()
    methods = [name for name in PRIMITIVES if callable(getattr(World, name, None))]
    offers: list[tuple[object, type, str]] = [(lab.world, World, name) for name in methods]
    if not lab.adapters:
        offers.append((lab.worlds, Worlds, "get_body_pose_batch"))
    if not (offers := [each for each in offers if has_primitive(each[0], each[2])]):
        raise Inapplicable("it has no primitives")
    for holder, protocol, name in offers:
        _, *arguments = inspect.signature(getattr(protocol, name)).parameters
        try:
            # A decorator may supply arguments of the function that it wraps.
            inspect.signature(getattr(holder, name), follow_wrapped=False).bind(*arguments)
        except ValueError:  # compiled code may have no signature
            continue
        except TypeError as error:
            raise Broken(f"{name}({', '.join(arguments)}) cannot be called: {error}") from None


def capabilities_are_true(lab: Lab) -> None:
    """What `scene_capabilities` declares is so, and each setter has its getter.

    The capabilities were written by hand, and the model has moved on.
    """
    lab.reset()
    world = lab.world
    for kind in KINDS:
        if has_primitive(world, kind.setter) and not has_primitive(world, kind.getter):
            raise Broken(f"it has {kind.setter} but no {kind.getter}, so no write can be proved")
    if not lab.capabilities:
        raise Inapplicable("it has no scene_capabilities")
    _check_spelling(lab.capabilities.keys() - _PARTS, _SECTIONS, 0.6)
    _check_spelling(lab.capabilities, _PARTS, 0.85)
    for kind in KINDS:
        for facts in lab.capabilities.get(kind.section, {}).values():
            _check_spelling(facts, {*kind.facts, "within"}, 0.8)
    for name, facts in lab.capabilities.get("actuators", {}).items():
        limit = world.get_actuator_limit(name) if LIMIT.offered_by(world) else None
        if LIMIT.offered_by(world) and facts.get("force_limited", True) != (limit is not None):
            raise Broken(f"{name} has force_limited {limit is None}, and the limit {limit}")
    for kind, target in lab.writes:
        lab.reset()
        if kind in (POSE, CAMERA) and not _is_pose(pose := lab.read(kind, target)):
            raise Broken(
                f"{kind.getter}({target!r}) gives {shown(pose)}; a pose is"
                " [x, y, z, qw, qx, qy, qz] with a quaternion of length 1, or [x, y, z]"
            )
        # A body on slanted rails rightly refuses every direction that is tried.
        if lab.write(kind, target) is None and kind is not POSE:
            raise Broken(f"{target} is declared fit for {kind.setter}, which refuses it")
    for kind in (LIMIT, MASS, FRICTION, LIGHT):
        for target in lab.targets(kind)[: 2 * lab.budget]:
            _takes_any_factor(lab, kind, target)


def _takes_any_factor(lab: Lab, kind: Kind, target: str) -> None:
    """`plan` lets a level through unless the facts bound it, and a refusal then costs the run."""
    facts = kind.declared(lab.capabilities)[target]
    lab.begin()
    first, now = lab.read(kind, target), 1.0
    least, most = 1.001 * facts.get("least_factor", 0), 0.999 * facts.get("most_factor", np.inf)
    for factor in (max(0.1, least), min(4.0, most)):
        value = factor / now if kind is LIMIT else kind.argument(first * factor)
        try:
            now = 1.0 if lab.undo(lab.call(kind.setter, target, value)) else factor
        except RefractalError as refusal:
            raise Broken(
                f"{target} is declared fit for {kind.setter}, which refuses a factor of"
                f" {factor:.3g}: {refusal}"
            ) from None


def _check_spelling(declared: Collection[str], known: set[str], likeness: float) -> None:
    """What is omitted goes unchecked, so a slip is silent. Other keys are the adapter's own."""
    for name in sorted(set(declared) - known):
        for meant in get_close_matches(name, known.difference(declared), 1, likeness):
            raise Broken(
                f"scene_capabilities has {name}, which nothing reads; did you mean {meant}?"
            )


def _is_pose(pose: Floats) -> bool:
    return len(pose) == 3 or (len(pose) == 7 and bool(abs(np.linalg.norm(pose[3:]) - 1) < 0.01))


def unknown_names_raise(lab: Lab) -> None:
    """A primitive raises for a name that the scene does not have.

    A lookup returns -1 or None, which then addresses the last thing or nothing.
    """
    lab.reset()
    world = lab.world
    values = {LIMIT: 0.5, FORCE: [1.0] * 6, POSE: [0.0] * 3, MASS: 1.0, FRICTION: [0.5]}
    values |= {CAMERA: [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0], LIGHT: 0.5}
    calls: list[tuple[Any, ...]] = [("resolve", UNKNOWN), *((k.getter, UNKNOWN) for k in KINDS)]
    calls += ((kind.setter, UNKNOWN, value) for kind, value in values.items())
    calls += [("alternative", "state", UNKNOWN), ("alternative", UNKNOWN, UNKNOWN)]
    if not (calls := [call for call in calls if has_primitive(world, call[0])]):
        raise Inapplicable("it has no primitives")
    for name, *arguments in calls:
        try:
            answer = getattr(world, name)(*arguments)
        except FAULTS:
            continue
        raise Broken(f"{name}({', '.join(map(repr, arguments))}) returned {answer!r:.60}")


def _read_back(lab: Lab, kind: Kind, target: str, wanted: Any, when: str = "") -> None:
    if wanted is not None and not agrees(found := lab.read(kind, target), wanted):
        raise Broken(f"{kind.getter}({target!r}) gives {shown(found)}{when}, not {shown(wanted)}")


def scalings_multiply(lab: Lab) -> None:
    """`scale_actuator` multiplies the present limit.

    It scales the model's declared limit, so a second scaling undoes the first.
    """
    for kind, target in lab.need_writes(LIMIT):
        lab.reset()
        for _ in range(2):
            _read_back(lab, kind, target, lab.write(kind, target))


def a_zero_limit_is_a_limit(lab: Lab) -> None:
    """An actuator that is scaled to nothing still has a limit, of 0.

    Whether there is a limit is inferred from its range. Use the engine's own flag.
    """
    for kind, target in lab.need_writes(LIMIT):
        lab.reset()
        lab.call(kind.setter, target, 0.0)
        _read_back(lab, kind, target, np.zeros(1))


def writes_read_back(lab: Lab) -> None:
    """A write replaces the value at once, and but for a pose stays through later steps.

    The getter reads a field that only a step updates, the setter adds, or the engine clears it.
    """
    for kind, target in lab.need_writes():
        lab.reset()
        for _ in range(2):
            _read_back(lab, kind, target, wanted := lab.write(kind, target))
        lab.step()
        if kind.lasting and not lab.over:
            _read_back(lab, kind, target, wanted, " after a step")


def writes_touch_only_their_target(lab: Lab) -> None:
    """A write changes its target and nothing else, and a push moves its body the way it points.

    Targets share an array or a default, the write resets or steps the simulator, an index is off by
    one, poses are read from a copy, or a force is not taken in the world's frame.
    """
    for kind, target in lab.need_writes():
        lab.reset()
        lab.step()
        before, state = lab.readings(), lab.state()
        lab.write(kind, target)
        for name, old, new in lab.drifts(before):
            if name not in lab.shared_with(kind, target):
                raise Broken(f"{name} went from {old} to {new}")
        if kind.lasting and (size := gap(lab.state(), state)):
            raise Broken(f"the state moved by {size:.3g} with no step")
        if kind is FORCE and target in lab.targets(POSE):
            _push_moves(lab, target)


def _push_moves(lab: Lab, body: str) -> None:
    lab.reset()
    if lab.write(POSE, body) is None:  # one that only turns keeps its position
        return
    without, rest = lab.play(), lab.read(POSE, body)
    pushed = lab.play(writes=[(FORCE, body)])
    if lab.departure(pushed, without, in_state) and not gap(lab.read(POSE, body), rest):
        raise Broken(f"a push on {body} changed the state, and not get_body_pose({body!r})")
    unpushed = list(_path(lab, body))
    for axis, name in enumerate("xy"):
        # Only its first motion, as it may bounce later. A rail or a wall can turn it, but not back.
        moves = (a - b for a, b in zip(_path(lab, body, axis), unpushed, strict=False))
        move = next((m for m in moves if np.linalg.norm(m) > 3 * lab.tolerance + 1e-3), None)
        if move is not None and move[axis] < 0.01 * np.linalg.norm(move):
            raise Broken(f"a push along {name} moved {body} by {shown(move)}")


def _path(lab: Lab, body: str, axis: int | None = None) -> Iterator[Floats]:
    """The body's position after each step, with a push of 3 g along an axis."""
    lab.reset()
    if axis is not None:
        try:
            lab.push(body, *30 * np.eye(3)[axis])
        except RefractalError:
            return
    for _ in range(STEPS):
        lab.step()
        if lab.over:
            return
        yield lab.read(POSE, body)[:3]


def displacements_show_at_once(lab: Lab) -> None:
    """The observation after `set_body_pose` shows the new pose.

    It is cached from the last step, or the renderer reads poses that only a step updates.
    """
    lab.reset()
    has_images = lab.plain[0].observation.get("images")
    if not (has_images and has_primitive(lab.world, "transform_observation")):
        raise Inapplicable("it has no cameras, or does not declare transform_observation")
    for write in lab.need_writes(POSE):
        # With a frame taken before the write, which a cache would then return again.
        lab.reset()
        before = lab.frame().observation
        lab.write(*write)
        after = lab.frame().observation
        lab.step()
        if lab.over or not lab.plain[1].observation:
            continue
        stepped, usual = lab.frame().observation, lab.plain[1].observation
        is_visible = unlike(stepped["images"], usual["images"], lab.tolerance)
        if is_visible and not unlike(after["images"], before["images"], 0):
            raise Broken(f"the images show {write[1]}'s new place only after a step")


def _alternatives(lab: Lab) -> dict[str, list[str]]:
    declared = lab.capabilities.get("alternatives", {})
    if not any(declared.values()):
        raise Inapplicable("scene_capabilities names no alternatives")
    lab.reset()
    move_on(lab)
    return dict(declared)


def alternatives_keep_their_type(lab: Lab) -> None:
    """An alternative has the type of the field that it replaces, and building it changes nothing.

    It is built by other code than the real field, which casts differently.
    """
    names, frame = _alternatives(lab).get("state", []), lab.frame()
    for name in names:
        lab.calls.append(f"alternative('state', {name!r})")
        kind = np.asarray(lab.world.alternative("state", name)).dtype
        if kind != frame.observation["states"].dtype:
            raise Broken(f"{name} is {kind}, and states is {frame.observation['states'].dtype}")
    now = lab.frame()
    if gap(now.state, frame.state) or unlike(now.observation, frame.observation, 0):
        raise Broken("asking for them changed the world or its observation")


def the_observation_is_finished(lab: Lab) -> None:
    """`observe` and `alternative` come after all of the adapter's own transforms.

    An alternative is taken before a crop, flip or scaling, or the variant in use is not listed.
    """
    lab.reset()
    if callable(getattr(lab.world, "transform_observation", None)):
        raise Broken("transform_observation is a method, which nothing calls; set it to True")
    declared, world, observation = _alternatives(lab), lab.world, lab.frame().observation

    def matches(kind: str, name: str, value: Any) -> bool:
        return digest_of(world.alternative(kind, name)) == digest_of(value)

    names = declared.get("state", [])
    if names and not any(matches("state", name, observation["states"]) for name in names):
        raise Broken(f"none of the state alternatives {names} gives the bytes of `states`")
    for camera, image in observation.get("images", {}).items():
        if camera in declared.get("camera", ()) and not matches("camera", camera, image):
            raise Broken(f"alternative('camera', {camera!r}) is not that camera's image")
