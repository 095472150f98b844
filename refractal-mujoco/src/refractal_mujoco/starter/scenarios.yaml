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
