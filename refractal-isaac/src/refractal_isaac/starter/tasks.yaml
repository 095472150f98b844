# yaml-language-server: $schema=.schemas/tasks.json
apiVersion: refractal.dev/v1alpha1
tasks:
  - id: deliver
    scene: scoop
    instruction: Push the puck to the middle of the far side.
    predicate: refractal.predicates:body_near
    predicate_args: {body: puck, position: [0.25, 0, 0.015], within: 0.03, for_steps: 2}
    max_steps: 40
    phases:
      - name: caught
        predicate: refractal.predicates:body_near
        predicate_args: {body: puck, target: scoop, within: 0.02}
