apiVersion: refractal.dev/v1alpha1
scenario_sets:
  - id: boxes
    scene: table
    generator: planar.parts:diagonal
    generator_seed: 0
    params:
      box.mass: {range: [0.5, 3], steps: 20}
      box.y: {range: [-0.05, 0.05]}
    perturbations:
      - {type: add_load, target: box, at_step: 0, sweep: {kg: [1, 3]}}
