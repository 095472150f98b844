# yaml-language-server: $schema=.schemas/run.json
apiVersion: refractal.dev/v1alpha1
run:
  # Two scripts, which are told where the objects are. They can only pick one up and put it on or in
  # another, so they score nothing on many tasks. Replace them with your own checkpoints:
  #
  #   - id: pi05                             # run with --server pi05=openpi+ws://HOST:8000
  #     path: checkpoints/pi05_libero
  #     server: openpi.policies.policy:Policy
  #     vram_mb: 0
  #     interface: {preset: openpi}          # or vla-eval
  checkpoints:
    - id: shaky
      path: shaky.json
      server: scripted:PickAndPlace
      vram_mb: 0
      interface: {state: objects, cameras: []}
    - id: steady
      path: steady.json
      server: scripted:PickAndPlace
      vram_mb: 0
      interface: {state: objects, cameras: []}
  results_uri: results
  seeds: 1
