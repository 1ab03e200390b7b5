"""Actuators that are weak, strong or late."""

import numpy as np
import pytest

from saferl_core.api import Decision
from tests.harness import toy
from tests.twins import played


@pytest.mark.parametrize(
    ("low", "high", "sent", "felt"),
    [
        (0, 9, [2, 4, 6, 8, 2], [1, 1, 1, 2, 3]),
        (270, 330, [310, 320, 290, 300, 300], [290, 290, 290, 295, 280]),  # from the lowest
    ],
)
def test_actuators_delay_and_scale_each_episodes_own_actions_and_tell_nobody(low, high, sent, felt):
    values = toy("Echo") | {"env.kwargs": {"low": low, "high": high}, "env.max_episode_steps": 5}
    steps, figures = played(values, lambda v: Decision(np.take(sent, v.step)), 21, 0.5, 2)
    assert steps.next_obs[:, 0].tolist() == felt * 21 and steps.action[:, 0].tolist() == sent * 21
    assert figures["action_change"] == pytest.approx(np.abs(np.diff(sent)).mean() / (high - low))
