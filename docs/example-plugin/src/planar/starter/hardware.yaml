apiVersion: refractal.dev/v1alpha1
hardware_profiles:
  - {id: laptop, cpu_cores: 2, memory_mb: 2048}
