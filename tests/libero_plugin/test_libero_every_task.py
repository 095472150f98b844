"""Every task against LIBERO's own reset. `nox -s libero_all` runs this; it takes a long time."""

import numpy as np
import pytest
from libero_bench import actions, start

from refractal_libero import suites

pytestmark = pytest.mark.long

TASKS = [(suite, i) for suite in suites.MAX_STEPS for i in range(len(suites.tasks_of(suite)))]


@pytest.mark.parametrize(("suite", "task_id"), TASKS)
def test_a_task_resets_and_steps_as_in_a_harness(adapter, suite, task_id):
    from libero.libero.envs import OffScreenRenderEnv

    adapter.close()
    task, moves = suites.tasks_of(suite)[task_id], actions(3)
    env = OffScreenRenderEnv(bddl_file_name=str(suites.bddl_path(task)), use_camera_obs=False)
    env.seed(7)
    env.reset()
    env.reset()  # the second episode, whose fixtures depend on the first
    env.set_init_state(suites.start_states(task)[1])
    for move in [[0.0] * 6 + [-1.0]] * 10 + moves.tolist():
        success = env.step(move)[2]
    state, looks = (
        env.get_sim_state(),
        [env.sim.model.body_pos.copy(), env.sim.model.site_rgba.copy()],
    )
    env.close()

    adapter.reset(start(adapter, suite, task_id, 49, cameras=(), state="objects"))
    assert np.isfinite(adapter.observe()["states"]).all()
    adapter.step(-moves[0], False)
    adapter.reset(start(adapter, suite, task_id, 1, preset="openpi"))
    report = [adapter.step(move, True) for move in moves][-1]
    assert (report.success, report.diverged) == (success, False)
    assert adapter.state().tobytes() == state.tobytes()
    assert np.array_equal(adapter.model.body_pos, looks[0])
    assert np.array_equal(adapter.model.site_rgba, looks[1])
    assert all(image.std() > 5 for image in adapter.observe()["images"].values())
