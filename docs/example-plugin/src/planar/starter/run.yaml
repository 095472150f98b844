apiVersion: refractal.dev/v1alpha1
run:
  checkpoints:
    - {id: gentle, path: gentle.json, server: "pusher:Pusher", vram_mb: 0}
    - {id: firm, path: firm.json, server: "pusher:Pusher", vram_mb: 0}
  seeds: 1
  results_uri: results
