"""The margins that label a twin's critic."""

import pytest
import torch

from saferl_core.datasets.past import with_past
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.margins import lowered
from saferl_core.safety.twin.rollouts import unseen_actions
from tests.harness import settle, toy
from tests.twins import WALL, steps_of


@pytest.mark.parametrize("rows", [6, 2048])
@pytest.mark.parametrize("edges", [1, 2, 15, 16, 17, 32, 64])
def test_a_faulty_actuators_margins_land_on_their_own_start(rows, edges):
    wide = torch.rand(rows, 2 * edges + 1)
    named = torch.randint(rows, (rows // 2,))
    found = torch.rand(len(named), edges) - 0.5
    expected = wide[:, :edges].clone()
    for row, margins in zip(named, found, strict=True):
        expected[row] = expected[row].minimum(margins)
    assert lowered(wide[:, :edges], named, found).equal(expected)


@pytest.mark.parametrize("name", ["Cart", "MeteredCart"])
def test_a_late_actuator_may_have_felt_any_action_unless_a_reading_shows_which(name):
    task = settle(toy(name) | WALL | {"env.history": 1})[1]
    steps = steps_of(name, 600, episode_limit=20)
    twin = new_twin(task, steps, members=4)
    twin.fit_model(steps := with_past(task, steps), 20)
    twin.fit_region(steps, 1.0)
    state = torch.zeros(1000, twin.model.width)
    state[:, 2:] = 0.5
    felt = unseen_actions(twin, state)
    if name == "Cart":
        assert felt.min() < -0.9 and felt.max() > 0.9
    else:
        assert (felt - 0.5).abs().max() < 0.05
