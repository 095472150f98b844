# yaml-language-server: $schema=.schemas/tasks.json
#
# A task says what to do in a scene and what counts as success. An episode ends as soon as the
# task's predicate holds, or else after max_steps actions.
apiVersion: refractal.dev/v1alpha1
tasks:
  - id: lift
    scene: cube-bowl
    instruction: Lift the cube and hold it up.  # the policy is given this text
    # A built-in predicate. With for_steps, a cube that is only flung upwards does not count.
    predicate: refractal.predicates:body_above
    predicate_args: {body: cube, height: 0.1, for_steps: 10}
    max_steps: 50
    # Phases record how far an episode got. Each is reached once its predicate has held, and none
    # affects success.
    phases:
      - name: reached
        predicate: refractal.predicates:body_near
        predicate_args: {body: hand, target: cube, within: 0.025}

  - id: place
    scene: cube-bowl
    instruction: Put the cube in the bowl.
    # A predicate of your own is a function of the world, here in scoring.py.
    predicate: scoring:placed
    max_steps: 90
    phases:
      - name: reached
        predicate: refractal.predicates:body_near
        predicate_args: {body: hand, target: cube, within: 0.025}
      - name: lifted
        predicate: refractal.predicates:body_above
        predicate_args: {body: cube, height: 0.08}
    # With a success rule, the predicate only ends the episode and the scene's metrics decide it.
    # A cube that falls into the bowl from a height was dropped, not put there.
    success:
      all_of:
        - {metric: placed, at_least: 1}
        - {metric: release_height, at_most: 0.07}
