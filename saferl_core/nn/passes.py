"""A perceptron's forward and backward passes, where nearly all training time goes.

Activations are [members, units, batch]: with the batch first, BLAS is ten times slower on the
one-column product at the end. The backward pass is written out, so that it works in place and
skips what nothing needs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
# Each activation in place, and its derivative from its output, applied in place to a gradient.
_ACTIVATIONS: dict[str, tuple[Any, Any]] = {
    "relu": (torch.relu_, lambda g, y: _aten.threshold_backward.grad_input(g, y, 0, grad_input=g)),
    "tanh": (torch.tanh_, lambda g, y: _aten.tanh_backward.grad_input(g, y, grad_input=g)),
    "elu": (torch.nn.functional.elu_, lambda g, y: g.mul_(y.clamp(max=0).add_(1))),
}


def _as(tensor: Tensor, like: Tensor) -> Tensor:
    """Hidden layers may be bfloat16. Even a `to` that does nothing is slow at this scale."""
    return tensor if tensor.dtype is like.dtype else tensor.to(like.dtype)


def _forward(
    activation: str, features: Tensor, action: Tensor | None, weights: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The output [members, batch, outputs], and each layer's input."""
    *hidden, last_matrix, last_bias = weights
    x = features if action is None else torch.cat([features, action], 1)
    inputs = [_as(x, hidden[0]).T.expand(last_matrix.shape[0], -1, -1)]
    for matrix, bias in zip(hidden[::2], hidden[1::2], strict=True):
        inputs.append(_ACTIVATIONS[activation][0](torch.baddbmm(bias, matrix, inputs[-1])))
    return torch.baddbmm(last_bias, last_matrix, _as(inputs[-1], last_matrix)).mT, inputs


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, activation: str, features: Tensor, action: Tensor | None, *weights: Tensor
    ) -> Tensor:
        output, inputs = _forward(activation, features, action, weights)
        ctx.derivative, ctx.features = _ACTIVATIONS[activation][1], features.shape[1]
        ctx.layers = list(zip(inputs, weights[::2], strict=True))
        return output

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor | None, ...]:
        _, wants_features, wants_action, wants_weights, *_ = ctx.needs_input_grad
        assert not wants_features, "encoders have nothing to learn"
        gradient, by_action = by_output.mT, None
        by_weights: list[Tensor | None] = [None] * (2 * len(ctx.layers))
        for index, (x, matrix) in reversed(list(enumerate(ctx.layers))):
            if wants_weights:
                by_weights[2 * index] = gradient.bmm(_as(x, gradient).mT)
                by_weights[2 * index + 1] = gradient.sum(2, keepdim=True)
            if index:
                spread = torch.mul if matrix.shape[1] == 1 else torch.bmm  # mul is the faster
                gradient = ctx.derivative(_as(spread(matrix.mT, gradient), x), x)
            elif wants_action:
                by_action = matrix[..., ctx.features :].mT.bmm(gradient).sum(0).T
        return None, None, by_action, *by_weights


def run_layers(
    activation: str, features: Tensor, action: Tensor | None, weights: Sequence[Tensor]
) -> Tensor:
    """To [members, batch, outputs]. `weights` alternate between a layer's matrix and its bias."""
    if torch.is_grad_enabled() and not torch.compiler.is_exporting():
        output: Tensor = _Passes.apply(activation, features, action, *weights)
        return output
    return _forward(activation, features, action, weights)[0]
