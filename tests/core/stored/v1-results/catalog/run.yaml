apiVersion: refractal.dev/v1alpha1
run:
  checkpoints:
    - id: pi0_slow
      path: gain.txt
      server: local:Seeker
      server_args:
        boost: 0.5
        clip: true
      vram_mb: 0
    - id: pi0_fast
      path: gain.txt
      server: local:Seeker
      vram_mb: 0
  results_uri: results
  seeds: 2
  seed_base: 1000
  tier: full
  execution_mode: serial
