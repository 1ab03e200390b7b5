import numpy as np
import pytest
import torch
from scipy.stats import binomtest, norm

from saferl_core.evaluation.statistics import upper_bound
from saferl_core.maths import risk
from saferl_core.maths.losses import expectile_loss
from saferl_core.maths.returns import lambda_returns, n_step_return, risk_target

MEASURES = [
    ("neutral", 1),
    ("deviation", 1),
    ("cvar", 0.1),
    ("cvar", 0.3),
    ("wang", 0.75),
    ("cpw", 0.71),
]


def even(count):
    return torch.linspace(0, 1, count + 1)


@pytest.mark.parametrize("tail", ["upper", "lower"])
@pytest.mark.parametrize(("name", "level"), MEASURES)
def test_any_measure_of_a_constant_is_that_constant(name, level, tail):
    assert risk.measure(torch.full((8,), 0.37), even(8), name, level, tail) == pytest.approx(
        0.37, abs=1e-5
    )


@pytest.mark.parametrize(("name", "level"), MEASURES[1:-1])
def test_widening_a_cost_never_lowers_its_averse_risk(name, level):
    costs = torch.rand(200, 16).sort().values
    wider = costs + 0.5 * (costs - costs.mean(1, keepdim=True))
    narrow, wide = (risk.measure(c, even(16), name, level, "upper") for c in (costs, wider))
    assert (wide > narrow).all()


def test_measures_match_their_closed_forms():
    steps = torch.tensor([1.0, 2, 3, 4])
    assert risk.measure(steps, even(4), "cvar", 0.5, "upper") == pytest.approx(3.5)
    assert risk.measure(steps, even(4), "cvar", 0.375, "lower") == pytest.approx(4 / 3)
    assert risk.measure(steps, even(4), "deviation", 2, "lower") == pytest.approx(
        2.5 - 2 * 1.25**0.5
    )
    # Wang's distortion shifts a normal distribution by its level.
    normal = torch.tensor(norm.ppf((np.arange(2000) + 0.5) / 2000), dtype=torch.float32)
    assert risk.measure(normal, even(2000), "wang", 0.75, "upper") == pytest.approx(0.75, abs=0.005)
    rare = 0.1**0.71 / (0.1**0.71 + 0.9**0.71) ** (1 / 0.71)
    assert risk.measure(
        torch.tensor([0.0, 1]), torch.tensor([0, 0.9, 1]), "cpw", 0.71, "upper"
    ) == pytest.approx(rare, abs=1e-5)


def test_the_adaptive_measure_decides_row_by_row():
    quantiles = torch.arange(10.0).expand(4, -1)
    values = risk.adaptive_cvar(quantiles, even(10), torch.tensor([0.0, 0.1, 0.6, 1.0]), 0.2)
    assert values.tolist() == pytest.approx([8, 7, 2, 1], abs=1e-4)


def test_returns_bootstrap_through_a_time_out_but_not_a_termination():
    valid = np.array([[True, True, False]] * 2)
    returns, factor = n_step_return(torch.ones(2, 3), valid, torch.tensor([0.0, 1]), 0.9)
    assert (returns + 10 * factor).tolist() == pytest.approx([10, 1.9])
    ones, chain = np.ones(5), np.array([1, 2, 3, 4, -1])
    assert lambda_returns(ones, 10 * ones, 0 * ones, chain, 0.9, 0.95) == pytest.approx(10 * ones)


def test_lambda_returns_keep_a_successful_last_reward_and_interleaved_episodes_apart():
    rewards, terminated = np.array([0.0, 0, 5, 0]), np.array([0, 0, 1, 0])
    returns = lambda_returns(
        rewards, np.array([2.0, 2, 99, 4]), terminated, np.array([2, 3, -1, -1]), 0.5, 0.5
    )
    assert returns == pytest.approx([1.75, 1, 5, 2])


def test_risk_target():
    targets = risk_target(
        torch.tensor([1.0, 0, 0]), torch.tensor([0.0, 1, 0]), torch.full((3, 1), 0.8), 0.5
    )
    assert targets[:, 0].tolist() == pytest.approx([1, 0, 0.4])


def test_a_low_expectile_punishes_overestimates():
    assert expectile_loss(torch.ones(1), torch.zeros(1), 0.3) == pytest.approx(0.7)


@pytest.mark.parametrize(("failed", "count"), [(0, 1000), (3, 100), (5, 5)])
def test_the_violation_bound_is_exact(failed, count):
    expected = binomtest(failed, count, alternative="less").proportion_ci(0.95).high
    assert upper_bound(failed, count) == pytest.approx(expected)
