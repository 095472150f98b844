apiVersion: refractal.dev/v1alpha1
scenes:
  - id: table
    engine: planar
    model: table.json
    metrics:
      - {extractor: "planar.parts:Distance", args: {body: box}, produces: [distance]}
    resource_shape:
      - hardware_profile: laptop
        envs_per_process: 1
        vram_per_env_mb: 0
        cpu_cores: 1
        memory_mb: 512
        sec_per_1k_steps: 0.1
        startup_sec: 1
        partition_unit: scenario
