# yaml-language-server: $schema=.schemas/hardware.json
#
# The machines to plan for. They decide how many workers there are, never which episodes run.
# With several profiles, choose one with --hardware and give each scene a resource_shape for it.
apiVersion: refractal.dev/v1alpha1
hardware_profiles:
  - id: laptop
    cpu_cores: 2
    memory_mb: 2048
    # A machine with GPUs lists them, with the memory that can really be allocated:
    # devices:
    #   - {id: "cuda:0", vram_mb: 23000}
