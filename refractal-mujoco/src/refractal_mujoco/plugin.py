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
        ),
        Declaration(
            "mjx",
            "refractal_mujoco.mjx.adapter:MjxAdapter",
            "An MJCF model on a GPU or the CPU, many episodes at a time.",
            arguments=("substeps", "cameras", "image_size", "keyframe"),
            needs=("mujoco-mjx", "mujoco", "jax", "jaxlib"),
        ),
    ]


@hookimpl
def refractal_providers() -> list[Declaration]:
    return [
        Declaration(
            "gymnasium",
            "refractal_mujoco.environments.adapter:wrap_environment",
            "gymnasium:make, or a subclass of gymnasium.Env.",
            needs=("gymnasium",),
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
