# yaml-language-server: $schema=.schemas/scenes.json
apiVersion: refractal.dev/v1alpha1
scenes:
  - id: scoop
    description: A scoop on two rails, and a puck on a table.
    engine: isaac
    # A policy sees positions and then velocities, and gives each driven joint a target.
    model: scoop.usda
    adapter_args:
      substeps: 4  # physics steps for each action
      # To give the policy images, and the report its videos:
      # cameras: [top]
      # image_size: [128, 128]
    resource_shape:
      - hardware_profile: laptop
        envs_per_process: 32  # how many episodes step together
        vram_per_env_mb: 0  # with no VRAM, it runs on the CPU
        cpu_cores: 1
        memory_mb: 2048
        sec_per_1k_steps: 60
        startup_sec: 10  # the very first start also compiles, for minutes
