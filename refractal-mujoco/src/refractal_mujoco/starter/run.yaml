# yaml-language-server: $schema=.schemas/run.json
#
# What to compare, and how much of the catalog to run.
apiVersion: refractal.dev/v1alpha1
run:
  # The first checkpoint is the baseline. `server` is the policy class, which is given `path`.
  # Edit either the weights or the class and that checkpoint's episodes are run afresh.
  checkpoints:
    - id: baseline  # aims poorly and carries gently
      path: checkpoints/baseline.json
      server: controller:PickAndPlace
      vram_mb: 0  # it needs no GPU, so each worker loads its own copy
    - id: candidate  # aims better and carries fast
      path: checkpoints/candidate.json
      server: controller:PickAndPlace
      vram_mb: 0
  seeds: 2  # how often each scenario is played, with other randomness for the policy
  tier: full  # smoke runs about a tenth of the scenarios, and regression half
  results_uri: results  # relative to this folder; a second run resumes from what is there
