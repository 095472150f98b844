"""What vla-eval's servers ask of LIBERO."""

from contextlib import closing

import pytest

from refractal import Interface
from refractal_libero import LiberoAdapter


@pytest.mark.parametrize(
    ("interface", "state", "is_met"),
    [
        (Interface(), "vla-eval-no-antipodal", True),
        (Interface(preset="openpi"), None, True),
        (Interface(state="vla-eval"), "vla-eval", False),
    ],
)
def test_the_state_follows_a_request_unless_the_interface_names_another(interface, state, is_met):
    with closing(LiberoAdapter(seed=3)) as adapter:
        chosen, settings = adapter.meet_requests({"quat_no_antipodal": True}, interface)
    assert (chosen.state, settings["quat_no_antipodal"]) == (state, is_met)
    assert (settings["seed"], settings["absolute_action"]) == (3, False)
