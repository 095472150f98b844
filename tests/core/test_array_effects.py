"""An observation effect with the array form, against its twin in the single form."""

import numpy as np
import pytest
from toy_bench import BatchRecorder, Recorder, at, play_all, rail, rails

from refractal import ObservationEffect, RefractalError
from refractal.loop.lift import Lifted


class Drift(ObservationEffect):
    """Adds `rate` for each frame since the episode began, from its second on."""

    every_frame = True

    def __init__(self, target, rate):
        super().__init__(target)
        self.rate, self.frames = rate, 0

    def see(self, value, open_window):
        self.frames += 1

    def transform(self, value, context):
        return value + self.rate * self.frames + context.rng.random() if self.frames > 1 else None


class Drifts(ObservationEffect):
    every_frame = True
    widths = set()  # noqa: RUF012

    def __init__(self, target, rate):
        super().__init__(target)
        self.rate, self.frames = rate, np.zeros(8, int)

    def reset_batch(self, lanes):
        self.frames[lanes] = 0

    def see_batch(self, values, lanes, open_windows):
        self.frames[lanes] += 1

    def transform_batch(self, values, lanes, contexts):
        self.widths.add(len(lanes))
        drifted = values + self.rate * self.frames[lanes, None]
        each = zip(drifted, self.frames[lanes], contexts, strict=True)
        return [row + context.rng.random() if n > 1 else None for row, n, context in each]


LISTS = [
    [
        at(seed % 3, "drift", "states", 4, rate=1 + seed % 2),
        at(1, "noise_observation", "states", std=1),
    ]
    for seed in range(11)
] + [[]]


@pytest.mark.parametrize("policy", [Recorder, BatchRecorder])
@pytest.mark.parametrize("worlds", [lambda: rails(5), lambda: Lifted([rail() for _ in range(5)])])
def test_the_array_form_sends_and_proves_what_the_single_form_does(worlds, policy):
    ends = {"params": lambda seed: {"terminate_at": 3 + seed % 4}}
    alone, together = Recorder(chunk=2), policy(chunk=2)
    expected = play_all(Lifted([rail()]), LISTS, alone, effects={"drift": Drift}, **ends)
    found = play_all(worlds(), LISTS, together, effects={"drift": Drifts}, **ends)
    np.testing.assert_equal(together.seen, alone.seen)
    assert [each.receipts for each in found] == [each.receipts for each in expected]
    assert not any(each.errored for each in found)
    assert max(Drifts.widths) > 1


class Picky(Drift):
    def transform(self, value, context):
        if value[0] > 0.5:
            raise RefractalError("too far")
        return value + 1


class Broken(ObservationEffect):
    def transform_batch(self, values, lanes, contexts):
        return values[:1] + 1


def test_a_fault_is_one_episode_s_in_the_single_form_and_its_group_s_in_the_array_form():
    options = {"effects": {"picky": Picky, "broken": Broken}, "steps": 2}
    lists = [[at(0, "picky", "states", rate=0)]] * 2 + [[at(0, "broken", "states")]] * 2 + [[]]
    outcomes = play_all(
        rails(5), lists, params=lambda seed: {"puck.x": 0.7 * (seed == 1)}, **options
    )
    causes = [each.ending.cause for each in outcomes]
    assert causes == ["timeout", "refused", "exception", "exception", "timeout"]
