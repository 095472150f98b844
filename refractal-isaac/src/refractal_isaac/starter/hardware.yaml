# yaml-language-server: $schema=.schemas/hardware.json
apiVersion: refractal.dev/v1alpha1
hardware_profiles:
  - id: laptop
    cpu_cores: 1
    memory_mb: 4096
    # For a GPU, list it here and give the scene VRAM figures:
    # devices:
    #   - {id: "cuda:0", vram_mb: 23000}
