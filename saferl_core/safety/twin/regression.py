"""Linear regression."""

import torch
from torch import Tensor
from torch.nn import functional

_RIDGE = 1e-6  # a row, on standardised inputs: just enough to solve for collinear ones


def std_of(rows: Tensor) -> Tensor:
    """Each column's, or 1 where it never changes."""
    std = rows.std(0, correction=0)
    return torch.where(std > 1e-6 * rows.abs().amax(0), std, 1.0)


def ridge(inputs: Tensor, outputs: Tensor, counted: Tensor | None = None) -> Tensor:
    """Weights [..., inputs + 1, outputs] for standardised inputs. The last row is the bias.
    `counted` [fits, rows] gives each of several fits its own rows."""
    x = functional.pad(inputs.double(), (0, 1), value=1.0)
    weighed = x.mT if counted is None else x.mT * counted.unsqueeze(1)
    penalty = _RIDGE * x.shape[-2] * torch.eye(x.shape[-1], device=x.device)
    solved = torch.linalg.solve(weighed @ x + penalty, weighed @ outputs.double())
    return torch.as_tensor(solved).float()


def unexplained(inputs: Tensor, outputs: Tensor) -> Tensor:
    """The standard deviation of each output that no linear function of the inputs accounts for."""
    x = (inputs - inputs.mean(0)) / std_of(inputs)
    weights = ridge(x, outputs)
    return (outputs - x @ weights[:-1] - weights[-1]).std(0, correction=0)
