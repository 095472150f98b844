apiVersion: refractal.dev/v1alpha1
scenario_sets:
  - id: grid
    scene: rail
    generator: refractal.generators:linspace_grid
    generator_seed: 0
    params:
      puck.x: {range: [-0.5, 0.5], steps: 3}
    filter: local:left_of_centre
  - id: weak-motor
    scene: rail
    generator: refractal.generators:latin_hypercube
    generator_seed: 7
    tasks: [near]
    params:
      puck.x:
        range: [-1, 0]
        samples: 2
      jitter:
        value: 0.001
    perturbations:
      - type: scale_actuator
        target: motor
        at_step: 0
        sweep: {factor: [0.5]}
