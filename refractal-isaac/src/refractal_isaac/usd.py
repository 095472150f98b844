"""A USD file as an Isaac Lab scene: its articulations, free bodies and cameras."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg, AssetBaseCfg, RigidObjectCfg
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.sensors import CameraCfg
from isaaclab.sim import UsdFileCfg
from isaaclab_newton.renderers import NewtonWarpRendererCfg
from pxr import Gf, Sdf, Tf, Usd, UsdGeom, UsdPhysics, UsdUtils

from refractal import RefractalError, did_you_mean

_ROOT = "{ENV_REGEX_NS}/Model"
# A scene's config keeps its settings and its assets under one set of names.
_TAKEN = {*InteractiveSceneCfg.__dataclass_fields__, "terrain", "_model"}
_EARTH = 9.81
_AXES = ("transX", "transY", "transZ", "rotX", "rotY", "rotZ")
_VELOCITY_LIMITS = ("physxJoint:maxJointVelocity", "newton:velocityLimit")
# PhysX's default, which exporters write out.
_ANY_SPEED = 1e6


def files_of(path: Path) -> list[Path]:
    """The file, and the layers and textures that it pulls in."""
    found, waiting = {path: None}, [path]
    while waiting:
        layer = waiting.pop()
        for name in _references(layer):
            if "://" in name:
                raise RefractalError(
                    f"{layer.name} refers to {name}, which cannot be hashed; use a local copy"
                )
            pattern = (layer.parent / name).resolve()
            tiles = pattern.parent.glob(pattern.name.replace("<UDIM>", "[0-9]" * 4))
            files = list(tiles) if "<UDIM>" in name else [pattern] * pattern.is_file()
            # Shaders are found on the renderer's own path.
            if not files and pattern.suffix != ".mdl":
                raise RefractalError(f"{layer.name} refers to {name}, and there is no such file")
            waiting += (file for file in files if file not in found)
            found |= dict.fromkeys(files)
    return list(found)


def _references(path: Path) -> list[str]:
    if path.suffix.lower() not in (".usd", ".usda", ".usdc"):
        return []
    names: list[str] = []

    def note(name: str) -> str:
        names.append(name)
        return name

    try:
        UsdUtils.ModifyAssetPaths(Sdf.Layer.OpenAsAnonymous(str(path)), note)
    except Tf.ErrorException as error:
        cause = " ".join(each.commentary.strip() for each in error.args[:1])
        raise RefractalError(f"{path.name} cannot be read: {cause}") from None
    return [name for name in names if name]


def open_stage(path: Path) -> Any:
    if not re.fullmatch(r"\.usd[acz]?", path.suffix.lower()):
        raise RefractalError(f"{path.name} is no USD file; the engine mujoco reads MJCF")
    if not path.is_file():
        raise RefractalError(f"there is no file {path}")
    files_of(path)  # before a stage is composed, which would fetch what is remote
    return Usd.Stage.Open(str(path))


def gravity_of(stage: Any) -> tuple[float, ...]:
    """Isaac Lab makes a PhysicsScene of its own, and does not read the file's."""
    found = set()
    for scene in filter(None, map(UsdPhysics.Scene, stage.Traverse())):
        # USD's defaults, a zero direction and a negative magnitude, mean down and the Earth's.
        direction = Gf.Vec3d(scene.GetGravityDirectionAttr().Get())
        direction = direction.GetNormalized() if direction.GetLength() else Gf.Vec3d(0, 0, -1)
        magnitude = scene.GetGravityMagnitudeAttr().Get()
        found.add(tuple(direction * (magnitude if magnitude >= 0 else _EARTH)))
    if len(found) > 1:
        raise RefractalError("its PhysicsScene prims differ in gravity; keep one of them")
    return found.pop() if found else (0.0, 0.0, -_EARTH)


def scene_of(
    stage: Any, path: Path, cameras: Sequence[str], size: Sequence[int], newton: bool
) -> Any:
    top = _checked_top(stage)
    prims = list(Usd.PrimRange(top, Usd.TraverseInstanceProxies()))
    placed = Gf.Transform(UsdGeom.XformCache().GetLocalToWorldTransform(top))
    turn = placed.GetRotation().GetQuat()
    cfg = InteractiveSceneCfg(num_envs=1, env_spacing=10.0)
    cfg._model = AssetBaseCfg(
        prim_path=_ROOT,
        spawn=UsdFileCfg(usd_path=str(path)),
        init_state=AssetBaseCfg.InitialStateCfg(
            pos=tuple(placed.GetTranslation()), rot=(*turn.imaginary, turn.real)
        ),
    )

    def add(prim: Any, kind: Any, **fields: Any) -> None:
        if (name := prim.GetName()) in _TAKEN or name in vars(cfg):
            raise RefractalError(f"the name of {prim.GetPath()} is taken; rename that prim")
        inner = str(prim.GetPath()).removeprefix(str(top.GetPath()))
        setattr(cfg, name, kind(prim_path=_ROOT + inner, spawn=None, **fields))

    joints = [prim for prim in prims if prim.IsA(UsdPhysics.Joint)]
    for joint in joints:
        if reason := _why_misread(joint, newton):
            raise RefractalError(f"{joint.GetPath()} {reason}")
    jointed = {body for joint in joints for body in bodies_of(joint)}
    roots = [prim for prim in prims if prim.HasAPI(UsdPhysics.ArticulationRootAPI)]
    if loose := jointed.difference(*(_links(root, joints) for root in roots)):
        raise RefractalError(
            f"{min(loose)} has a joint but is in no articulation, so no reset would put it back;"
            " apply PhysicsArticulationRootAPI to a prim above it"
        )
    for prim in prims:
        if prim in roots:
            add(prim, ArticulationCfg, actuators={}, init_state=_as_authored())
        elif prim.HasAPI(UsdPhysics.RigidBodyAPI) and prim.GetPath() not in jointed:
            add(prim, RigidObjectCfg)
    known = {prim.GetName(): prim for prim in prims if prim.IsA(UsdGeom.Camera)}
    renderer = {"renderer_cfg": NewtonWarpRendererCfg()} if newton else {}
    for name in cameras:
        if name not in known:
            raise RefractalError(f"the model has no camera {name}{did_you_mean(name, known)}")
        view = {"height": size[0], "width": size[1], "update_latest_camera_pose": True}
        add(known[name], CameraCfg, **view, **renderer)
    _add_drives(cfg, top, joints)
    return cfg


def _why_misread(joint: Any, newton: bool) -> str | None:
    drives = UsdPhysics.DriveAPI.GetAll(joint)
    if newton and any(drive.GetTypeAttr().Get() == "acceleration" for drive in drives):
        return (
            "has a drive of the type acceleration, whose gains Newton would take for a force's;"
            " use the type force, with the gains multiplied by the inertia that it moves"
        )
    for name in _VELOCITY_LIMITS if newton else ():
        if (limit := joint.GetAttribute(name)) and 0 < (limit.Get() or 0) < _ANY_SPEED:
            return (
                f"has a {name}, which Newton would not enforce; use physics: physx, or remove it"
                " if the joint may go faster"
            )
    if joint.IsA(UsdPhysics.RevoluteJoint) or joint.IsA(UsdPhysics.PrismaticJoint):
        return None
    remedy = "build it of revolute and prismatic joints"
    if drives:
        return f"has a drive, which needs a joint with one axis; {remedy}"
    free = [axis for axis in _AXES if not joint.HasAPI(UsdPhysics.LimitAPI, axis)]
    if newton and free and joint.GetTypeName() == "PhysicsJoint":
        return f"leaves {', '.join(free)} without a limit, which Newton would lock; {remedy}"
    return None


def _as_authored() -> Any:
    return ArticulationCfg.InitialStateCfg(joint_pos={}, joint_vel={})


def _add_drives(cfg: Any, top: Any, joints: list[Any]) -> None:
    for asset in vars(cfg).values():
        if not isinstance(asset, ArticulationCfg):
            continue
        root = top.GetPrimAtPath(str(top.GetPath()) + asset.prim_path.removeprefix(_ROOT))
        links = _links(root, joints)
        driven = [
            re.escape(joint.GetName())
            for joint in joints
            if UsdPhysics.DriveAPI.GetAll(joint) and links.intersection(bodies_of(joint))
        ]
        if driven:
            # With no gains given, it keeps the file's.
            drives = ImplicitActuatorCfg(joint_names_expr=driven, stiffness=None, damping=None)
            asset.actuators = {"drives": drives}


def _links(root: Any, joints: Sequence[Any]) -> set[Any]:
    own = {prim.GetPath() for prim in Usd.PrimRange(root, Usd.TraverseInstanceProxies())}
    return connected(own | set(bodies_of(root)), joints)


def bodies_of(prim: Any) -> list[Any]:
    """The paths of the bodies that a joint holds."""
    if not (joint := UsdPhysics.Joint(prim)):
        return []
    targets = (*joint.GetBody0Rel().GetTargets(), *joint.GetBody1Rel().GetTargets())
    stage = prim.GetStage()
    return [path for path in targets if stage.GetPrimAtPath(path).HasAPI(UsdPhysics.RigidBodyAPI)]


def connected(bodies: set[Any], joints: Sequence[Any]) -> set[Any]:
    """Those bodies, and all that the joints tie to them."""
    pairs = [set(bodies_of(joint)) for joint in joints]
    while grown := {body for pair in pairs if pair & bodies for body in pair} - bodies:
        bodies = bodies | grown
    return bodies


def _checked_top(stage: Any) -> Any:
    if not (top := stage.GetDefaultPrim()):
        raise RefractalError("it names no defaultPrim, so there is nothing to load")
    units = UsdGeom.GetStageMetersPerUnit(stage), UsdPhysics.GetStageKilogramsPerUnit(stage)
    if units != (1, 1) or UsdGeom.GetStageUpAxis(stage) != "Z":
        raise RefractalError(
            'Isaac Lab converts no units, so it must have metersPerUnit = 1, upAxis = "Z" and'
            " masses in kilograms"
        )
    for prim in stage.Traverse():
        physical = prim.HasAPI(UsdPhysics.CollisionAPI) or prim.HasAPI(UsdPhysics.RigidBodyAPI)
        if physical and not prim.GetPath().HasPrefix(top.GetPath()):
            raise RefractalError(
                f"{prim.GetPath()} is outside the defaultPrim, {top.GetPath()}, and would be left"
                " out; move it there"
            )
    return top
