"""The points of a learning curve."""

from types import SimpleNamespace

import pytest

from saferl_core.training.recent import Recent
from tests.harness import table


def test_points_within_episodes_do_not_follow_their_phase():
    """Each episode of ten steps earns 0, 1, ..., 9."""
    recent = Recent(SimpleNamespace(length_is_a_guess=False, max_episode_steps=10), envs=1)
    returns = []
    for step in range(30):
        recent.add(table(1, reward=step % 10, step=step % 10, truncated=step % 10 == 9))
        returns.append(recent.take(dict.fromkeys(("return", "cost", "length"), ()))["return"])
    assert returns[9:] == pytest.approx([45] * 21)
