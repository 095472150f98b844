# yaml-language-server: $schema=.schemas/scenes.json
#
# A scene is a world, and what it costs to simulate. `refractal build` adds engine_version and
# model_hash here. Change the model or adapter_args and the scene's episodes are run afresh.
apiVersion: refractal.dev/v1alpha1
scenes:
  - id: cube-bowl
    description: A two-finger gripper over a table, with a cube and a bowl.
    engine: mujoco  # or mjx, which steps envs_per_process episodes at once and can use a GPU
    # Any MJCF file will do. A policy sees qpos and qvel, and its action is ctrl.
    model: assets/cube_bowl.xml
    adapter_args:
      substeps: 10  # physics steps for each action
      # Images need OpenGL, so this scene renders none. To give them to the policy:
      # cameras: [front]
      # image_size: [224, 224]

    # Numbers to record for every episode. `scoring:Handling` is the class Handling in scoring.py,
    # beside this file; `produces` lists the names that it returns.
    metrics:
      - extractor: scoring:Handling
        produces: [placed, peak_height, release_height]

    # What one worker needs on each machine in hardware.yaml. The planner lays out workers and
    # estimates time from this; it never changes a result.
    resource_shape:
      - hardware_profile: laptop
        envs_per_process: 1
        vram_per_env_mb: 0
        cpu_cores: 1
        memory_mb: 512
        sec_per_1k_steps: 0.18  # for 1000 actions, with the policy's time
        startup_sec: 1
        partition_unit: scenario  # workers may share out the scenarios of one task
