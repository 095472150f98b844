"""Every picture of an observation becomes a camera of height x width x 3."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from refractal import RefractalError
from refractal_mujoco.environments.adapter import wrap_environment


class Still(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space, self.seen = space, space.sample()

    def reset(self, seed=None, options=None):
        return self.seen, {}


def pixels(*shape, high=255):
    return spaces.Box(0, high, shape, np.uint8, seed=sum(shape))


def grey(plane):
    return np.dstack([plane, plane, plane])


def observed(space):
    world = wrap_environment(Still, {}, {"space": space})
    observation = world.observe()
    assert list(world.scene_capabilities(None)["cameras"]) == list(observation["images"])
    return world.env.seen, observation


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((3, 8, 9), lambda a: {"image": np.dstack(list(a))}),
        ((8, 9), lambda a: {"image": grey(a)}),
        ((8, 9, 1), lambda a: {"image": grey(a[..., 0])}),
        ((1, 8, 9), lambda a: {"image": grey(a[0])}),
        ((2, 8, 9, 3), lambda a: {"image.0": a[0], "image.1": a[1]}),
        ((2, 3, 8, 9), lambda a: {f"image.{i}": np.dstack(list(a[i])) for i in range(2)}),
        ((4, 8, 9), lambda a: {f"image.{i}": grey(a[i]) for i in range(4)}),
        ((8, 9, 4), lambda a: {f"image.{i}": grey(a[..., i]) for i in range(4)}),
    ],
)
def test_each_layout_keeps_all_its_pixels_and_none_joins_the_states(shape, expected):
    seen, observation = observed(pixels(*shape))
    np.testing.assert_equal(observation, {"states": np.zeros(0), "images": expected(seen)})
    assert {image.dtype for image in observation["images"].values()} == {np.dtype(np.uint8)}


@pytest.mark.parametrize(
    "space", [pixels(128), pixels(4, 9), pixels(9, 9, high=2), pixels(8, 8, 8)]
)
def test_bytes_that_are_no_picture_are_states(space):
    seen, observation = observed(space)
    assert (observation["states"].tolist(), observation["images"]) == (seen.ravel().tolist(), {})


def test_cameras_that_end_in_one_name_are_told_apart_by_their_keys():
    space = spaces.Dict(
        left=spaces.Dict(rgb=pixels(2, 4, 3)),
        right=spaces.Dict(rgb=pixels(2, 5, 3), wrist=pixels(2, 6, 3)),
        depth=spaces.Dict(wrist=pixels(8, 8)),
    )
    seen, observation = observed(space)
    expected = {"left.rgb": seen["left"]["rgb"], "right.rgb": seen["right"]["rgb"]}
    expected |= {"wrist": seen["right"]["wrist"], "depth.wrist": grey(seen["depth"]["wrist"])}
    np.testing.assert_equal(observation["images"], expected)


def test_keys_that_cannot_be_told_apart_are_refused():
    with pytest.raises(RefractalError, match=r"both be the camera eye\.0; rename"):
        observed(spaces.Dict({"eye": pixels(2, 8, 8, 3), "eye.0": pixels(8, 8, 3)}))
