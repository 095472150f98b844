"""Unperturbed, we give the bits that the harnesses give."""

import numpy as np
import pytest
from libero_bench import actions, bits, play, play_in_vla_eval, start, vla_evals_class

import refractal_libero
from refractal_libero import suites

# The bowl lies in an open drawer, so the place of a fixture decides the physics too.
DRAWER = 4
EVERYTHING = {"send_state": True, "send_wrist_image": True}


def test_the_adapter_and_the_subclass_match_vla_evals_class_over_20_steps(adapter, torch):
    moves = actions(20)
    original = vla_evals_class()(**EVERYTHING)
    theirs = play_in_vla_eval(original, DRAWER, 0, moves)
    # A harness goes on to the next start states with the generator as the last reset left it.
    later = {index: play_in_vla_eval(original, DRAWER, index, moves[:1]) for index in (1, 2)}
    original.cleanup()
    assert len(set(bits(theirs))) == 21
    assert theirs[0][1]["images"]["wrist"].std() > 10

    for index in (2, 1):
        ours = play(adapter, start(adapter, task=DRAWER, index=index), moves[:1])
        assert bits(ours) == bits(later[index])
    assert bits(play(adapter, start(adapter, task=DRAWER), moves)) == bits(theirs)
    by_controller = play(
        adapter, start(adapter, task=DRAWER, state="controller", cameras=()), moves
    )
    for (_, mine), (_, other) in zip(by_controller, theirs, strict=True):
        assert mine["states"].tolist() == other["controller_states"].tolist()

    adapter.close()  # robosuite draws into whichever OpenGL context is current
    subclass = refractal_libero.PerturbableBenchmark(**EVERYTHING)
    assert subclass.get_tasks() == original.get_tasks()
    assert bits(play_in_vla_eval(subclass, DRAWER, 0, moves)) == bits(theirs)
    subclass.cleanup()


def test_the_openpi_preset_matches_a_loop_over_liberos_own_environment(adapter):
    from libero.libero.envs.env_wrapper import ControlEnv
    from robosuite.utils.transform_utils import quat2axisangle

    task, moves = suites.tasks_of("libero_spatial")[0], actions(20)
    env = ControlEnv(str(suites.bddl_path(task)), use_camera_obs=False)
    env.seed(7)
    env.reset()
    env.set_init_state(suites.start_states(task)[0])
    expected = []
    for move in [[0.0] * 6 + [-1.0]] * 10 + moves.tolist():
        raw = env.step(move)[0]
        turn = quat2axisangle(raw["robot0_eef_quat"])
        expected.append([*raw["robot0_eef_pos"], *turn, *raw["robot0_gripper_qpos"]])
    env.close()

    def states(**interface):
        seen = play(adapter, start(adapter, cameras=(), **interface), moves)
        return np.array([observation["states"] for _, observation in seen])

    assert states(preset="openpi").tolist() == expected[9:]
    rounded = states(state="vla-eval-no-antipodal", gripper="continuous")
    assert rounded[:, 3:6].tolist() == np.float32(expected)[9:, 3:6].tolist()
    # The same rotation, written the other way round.
    assert np.abs(states(preset="vla-eval") - expected[9:]).max() > 6


def test_the_gripper_conventions_differ_on_an_action_of_zero(adapter):
    def opening(gripper):
        seen = play(adapter, start(adapter, cameras=(), gripper=gripper), np.zeros((8, 7)))
        return seen[-1][1]["states"][6]

    assert opening("binary") < 0.02 < 0.035 < opening("continuous")


@pytest.mark.parametrize("suite", suites.MAX_STEPS)
def test_tasks_budgets_and_start_states_are_those_that_vla_eval_gets(adapter, torch, suite):
    benchmark = vla_evals_class()(suite=suite)
    ours = adapter.provided_tasks({"suite": suite})
    assert [(task.instruction, task.ref["task_id"]) for task in ours] == [
        (task["name"], task["task_id"]) for task in benchmark.get_tasks()
    ]
    assert {task.max_steps for task in ours} == {benchmark.get_metadata()["max_steps"]}
    for index, task in enumerate(suites.tasks_of(suite)):
        theirs = benchmark._task_suite.get_task_init_states(index)
        assert np.array_equal(suites.start_states(task), theirs)
