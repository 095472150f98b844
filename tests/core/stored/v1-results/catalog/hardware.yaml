apiVersion: refractal.dev/v1alpha1
hardware_profiles:
  - id: box
    cpu_cores: 2
    memory_mb: 4096
    devices:
      - {id: "cuda:0", vram_mb: 23000}
