# yaml-language-server: $schema=.schemas/run.json
apiVersion: refractal.dev/v1alpha1
run:
  checkpoints:
    - {id: baseline, path: baseline.json, server: "pusher:Pusher", vram_mb: 0}  # aims poorly
    - {id: candidate, path: candidate.json, server: "pusher:Pusher", vram_mb: 0}
  seeds: 1
  tier: full
  results_uri: results
