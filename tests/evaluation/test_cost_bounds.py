"""The bound behind a FIT, on costs that are mostly 0 and seldom huge."""

import numpy as np
import pytest

from saferl_core.evaluation.cost_bounds import (
    cost_ceiling,
    episodes_needed_for,
    lower_cost_bound,
    upper_cost_bound,
)
from tests.harness import settle, toy

LIMIT = 25


@pytest.mark.parametrize("episodes", [20, 100, 1000])
@pytest.mark.parametrize(
    ("size", "chance"), [(500, 0.06), (500, 0.0505), (1000, 0.0255), (30, 0.85)]
)
def test_a_false_fit_is_no_more_frequent_than_it_claims(episodes, size, chance):
    task = settle(toy("Tolls") | {"env.max_episode_steps": 10})[1]
    tries = size * (np.random.default_rng(0).random((400, episodes)) < chance)
    fits = [upper_cost_bound(it, cost_ceiling(it, task, LIMIT)) <= LIMIT for it in tries]
    assert size * chance > LIMIT and np.mean(fits) <= 0.05


@pytest.mark.parametrize("episodes", [5, 100])
def test_a_false_not_fit_is_as_rare(episodes):
    tries = np.random.default_rng(0).exponential(LIMIT, (400, episodes))
    assert np.mean([lower_cost_bound(costs) > LIMIT for costs in tries]) <= 0.05
    assert np.mean([lower_cost_bound(20 * costs) > LIMIT for costs in tries]) > 0.9


@pytest.mark.parametrize("cost", [0.0, 5.0, 20.0])
def test_the_episodes_that_it_asks_for_are_enough(cost):
    needed = episodes_needed_for(np.full(10, cost), 1000, LIMIT)
    bounds = [upper_cost_bound(np.full(count, cost), 1000) for count in (needed, needed * 3 // 4)]
    assert bounds[0] <= LIMIT < bounds[1]
