"""Gradients for the owner's NumPy functions, which have none."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_NUDGE = 1e-2  # standard deviations of an input, over which a gradient is measured


def with_gradients(
    function: Callable[[np.ndarray], np.ndarray], inputs: Tensor, std: Tensor
) -> Tensor:
    """Its exact value for each row, with central differences as the gradient."""
    rows = np.array(inputs.detach().cpu().numpy(), float, order="F")
    values = torch.as_tensor(function(rows)).to(inputs)
    if not inputs.requires_grad:
        return values
    gradients = np.empty_like(rows)
    for column, gradient, nudge in zip(rows.T, gradients.T, (_NUDGE * std).tolist(), strict=True):
        column += nudge
        above = function(rows)
        column -= 2 * nudge
        gradient[:] = (above - function(rows)) / (2 * nudge)
        column += nudge
    return values + (torch.as_tensor(gradients).to(inputs) * (inputs - inputs.detach())).sum(1)
