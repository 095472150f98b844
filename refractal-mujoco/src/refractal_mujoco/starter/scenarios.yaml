# yaml-language-server: $schema=.schemas/scenarios.json
#
# A scenario is one way for a scene to start. Every checkpoint plays every scenario, which is what
# lets them be compared in pairs. More scenarios narrow the intervals faster than more seeds do.
apiVersion: refractal.dev/v1alpha1
scenario_sets:
  - id: cube-anywhere
    scene: cube-bowl
    # This generator draws `samples` rows that cover each range evenly. For every combination
    # instead, use refractal.generators:linspace_grid and write `steps` in place of `samples`.
    generator: refractal.generators:latin_hypercube
    generator_seed: 1
    # A parameter names something in the model: BODY.x, .y, .z, .yaw, .mass or .friction,
    # JOINT.qpos, CAMERA.fovy or LIGHT.intensity. One that matches nothing is refused.
    # Beside `range` there are `choices: [...]` and a constant `value`.
    params:
      cube.x: {range: [-0.08, 0.08], samples: 60}  # metres, in the world
      cube.y: {range: [-0.12, -0.02], samples: 60}
      cube.yaw: {range: [-0.3, 0.3], samples: 60}  # radians
      cube.mass: {range: [0.08, 0.16], samples: 60}  # kilograms
      cube.friction: {range: [0.6, 1.0], samples: 60}

  # At what grip strength does each checkpoint break?
  - id: weak-grip
    scene: cube-bowl
    tasks: [lift]  # without this, a set is played in every task of its scene
    generator: refractal.generators:latin_hypercube
    generator_seed: 2
    params:
      cube.x: {range: [-0.08, 0.08], samples: 30}
      cube.y: {range: [-0.12, -0.02], samples: 30}
      cube.yaw: {range: [-0.3, 0.3], samples: 30}
      cube.mass: {range: [0.08, 0.16], samples: 30}
      cube.friction: {range: [0.6, 1.0], samples: 30}
    # A perturbation is an effect with a start, and an end if it has `until_step`. The results keep
    # a receipt of what it changed, and one that changes nothing is refused. `refractal plugins`
    # lists the effects: pushes, heavier loads, blanked cameras, delayed actions and more.
    perturbations:
      - type: scale_actuator
        target: grip  # an actuator of the model, whose forcerange is multiplied by `factor`
        at_step: 0  # from the start, so that no episode can end before meeting it
        # Each scenario is played unperturbed and at every level. For one level, write
        # `args: {factor: 0.5}` instead.
        sweep: {factor: [0.5, 0.35, 0.25, 0.15, 0.1]}
