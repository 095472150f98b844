apiVersion: refractal.dev/v1alpha1
tasks:
  - id: push
    scene: table
    instruction: Push the box over the line.
    predicate: planar.parts:past
    predicate_args: {body: box, x: 0.8}
    max_steps: 50
