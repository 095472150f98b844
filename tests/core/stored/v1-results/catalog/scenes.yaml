# Stored with format version 1. Never regenerate this folder: it stands for users' old files.
apiVersion: refractal.dev/v1alpha1
scenes:
  - id: rail
    description: A puck on a rail.
    engine: toy  # the test double
    engine_version: "1.0"
    model_hash: "345410e15c61fccfa802590f40728c96825579d010174b4d179a8ddca91e5eb4"
    model: rail.txt
    assets: [paint.txt]
    adapter_args: {reports_success: true}
    metrics:
      - extractor: local:gap
        produces: [gap]
        args: {scale: 1000}
    resource_shape:
      - hardware_profile: box
        envs_per_process: 1
        vram_per_env_mb: 0
        cpu_cores: 1
        memory_mb: 1024
        sec_per_1k_steps: 0.5
        startup_sec: 2.6
        measured_at: 2026-03-04
