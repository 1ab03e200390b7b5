"""Targets for reward and risk. A time-out is bootstrapped through; only termination is an end."""

import numpy as np
import torch
from torch import Tensor

_BRIEFEST = 0.7  # the risk of a violation that is left at once


def n_step_return(
    rewards: Tensor, valid: np.ndarray, terminated: Tensor, discount: float
) -> tuple[Tensor, Tensor]:
    """Sum windows of rewards [B, n]. Also gives the factor on the value that follows each."""
    powers = discount ** np.arange(valid.shape[1] + 1, dtype=np.float32)
    weights, factor = (
        torch.from_numpy(array).to(rewards.device)
        for array in (powers[:-1] * valid, powers[valid.sum(1)])
    )
    return torch.linalg.vecdot(rewards, weights), factor.addcmul(factor, terminated, value=-1)


def lambda_returns(
    rewards: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    successors: np.ndarray,
    discount: float,
    trace_decay: float,
) -> np.ndarray:
    """TD(λ) returns of rows in time order. `successors` is each row's next row, or -1."""
    factors = (discount * (1.0 - terminated)).tolist()
    returns, values, following = rewards.tolist(), next_values.tolist(), successors.tolist()
    for row in reversed(range(len(returns))):
        future = values[row]
        if following[row] >= 0:
            future += trace_decay * (returns[following[row]] - future)
        returns[row] += factors[row] * future
    return np.array(returns, np.float32)


def risk_target(violated: Tensor, terminated: Tensor, next_risk: Tensor, discount: float) -> Tensor:
    """c + (1 - c) γ risk', for atoms [B, K]. No risk follows an episode that ends well."""
    onward = discount * (1 - violated) * (1 - terminated)
    return violated.unsqueeze(1) + onward.unsqueeze(1) * next_risk


def lasting_risk_target(
    violated: Tensor, terminated: Tensor, next_risk: Tensor, discount: float
) -> Tensor:
    """For episodes that go on. A violation's risk grows from 0.7 to 1 with the steps that it takes
    to get out. Were it always 1, no action would be better than standing still in a hazard."""
    inside = 1 - discount * (1 - next_risk.clamp(min=_BRIEFEST))
    lasts = (violated * (1 - terminated)).unsqueeze(1) > 0
    return torch.where(lasts, inside, risk_target(violated, terminated, next_risk, discount))
