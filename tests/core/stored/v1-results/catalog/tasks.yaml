apiVersion: refractal.dev/v1alpha1
tasks:
  - id: near
    scene: rail
    instruction: Push the puck to the café's door.
    predicate: refractal.predicates:body_near
    predicate_args: {body: puck, target: goal, within: 0.1}
    max_steps: 12
  - id: exact
    scene: rail
    instruction: "Stop on the goal: no further."
    predicate: refractal.predicates:from_benchmark
    phases:
      - name: halfway
        predicate: refractal.predicates:body_near
        predicate_args:
          body: puck
          position: [0.5, 0, 0]
          within: 0.25
    success:
      all_of:
        - {metric: gap, at_most: 20}
