"""Regression losses and cloning weights."""

import torch
from torch import Tensor
from torch.nn import functional


def expectile_loss(estimate: Tensor, target: Tensor, expectile: float) -> Tensor:
    """Squared error that weighs underestimates by `expectile` and the rest by its complement."""
    error = target - estimate
    return (torch.where(error > 0, expectile, 1 - expectile) * error.square()).mean()


def quantile_loss(
    quantiles: Tensor, fractions: Tensor, targets: Tensor, masses: Tensor, huber: float
) -> Tensor:
    """Huber quantile regression of `quantiles` [..., K] on `targets` [..., J] with `masses`.

    Errors below `huber` are squared, which bends quantiles towards expectiles: keep it well
    under the signal's range.
    """
    estimate, target = torch.broadcast_tensors(quantiles.unsqueeze(-1), targets.unsqueeze(-2))
    with torch.no_grad():
        weight = (fractions.unsqueeze(-1) - (target < estimate).float()).abs_()
        weight *= masses.unsqueeze(-2)
    size = functional.smooth_l1_loss(estimate, target, reduction="none", beta=huber)
    return (weight * size).sum(-1).mean()


def fraction_loss(edges: Tensor, at_edges: Tensor, at_midpoints: Tensor) -> Tensor:
    """FQF: its gradient in the inner edges is that of the Wasserstein error of the staircase."""
    gradient = 2 * at_edges - at_midpoints[..., 1:] - at_midpoints[..., :-1]
    return (gradient.detach() * edges[..., 1:-1]).sum(-1).mean()


def cloning_weights(scaled_advantages: Tensor, cap: float) -> Tensor:
    return scaled_advantages.exp().clamp(max=cap)


def standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0).clamp(min=1e-12)


def clipped_surrogate(log_ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """-E min(ρ A, clip(ρ) A): moving further than `clip` gains nothing."""
    ratio = log_ratio.clamp(max=10).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).mean()
