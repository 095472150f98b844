"""What this package registers. Importing it loads no simulator."""

from refractal import Declaration, hookimpl


@hookimpl
def refractal_engines() -> list[Declaration]:
    return [
        Declaration(
            "mujoco",
            "refractal_mujoco:MujocoAdapter",
            "An MJCF model on the CPU, one episode at a time.",
            arguments=("substeps", "cameras", "image_size", "keyframe"),
            needs=("mujoco",),
        )
    ]


@hookimpl
def refractal_templates() -> list[Declaration]:
    return [
        Declaration(
            "starter",
            "refractal_mujoco.templates:write_starter",
            "A gripper, a cube and a bowl, with two checkpoints to compare.",
        )
    ]
