# yaml-language-server: $schema=.schemas/scenarios.json
apiVersion: refractal.dev/v1alpha1
scenario_sets:
  - id: puck-anywhere
    scene: scoop
    generator: refractal.generators:latin_hypercube
    generator_seed: 1
    # A parameter is BODY.x, .y, .z, .yaw or .mass, or JOINT.qpos.
    params:
      puck.x: {range: [-0.03, 0.03], samples: 64}
      puck.y: {range: [-0.1, 0.1], samples: 64}
      puck.mass: {range: [0.2, 0.4], samples: 64}

  # How weak a motor still moves the puck?
  - id: weak-motor
    scene: scoop
    generator: refractal.generators:latin_hypercube
    generator_seed: 2
    params:
      puck.x: {range: [-0.03, 0.03], samples: 24}
      puck.y: {range: [-0.1, 0.1], samples: 24}
      puck.mass: {range: [0.2, 0.4], samples: 24}
    perturbations:
      - type: scale_actuator
        target: along  # a driven joint, whose effort limit is multiplied by `factor`
        at_step: 0
        sweep: {factor: [0.3, 0.15, 0.08]}
