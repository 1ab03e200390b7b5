"""The hidden layers of a perceptron, where nearly all training time goes.

Activations are [members, units, batch]: with the batch first, BLAS is ten times slower on the
one-column product that follows them. The backward pass is written out, so that it works in
place and skips the gradient of the features, which nothing needs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
# Each activation in place, and its derivative from its output, applied in place to a gradient.
ACTIVATIONS: dict[str, tuple[Any, Any]] = {
    "relu": (torch.relu_, lambda g, y: _aten.threshold_backward.grad_input(g, y, 0, grad_input=g)),
    "tanh": (torch.tanh_, lambda g, y: _aten.tanh_backward.grad_input(g, y, grad_input=g)),
    "elu": (torch.nn.functional.elu_, lambda g, y: g.mul_(y.clamp(max=0).add_(1))),
}


def _activations(
    activation: str, features: Tensor, action: Tensor | None, weights: Sequence[Tensor]
) -> list[Tensor]:
    x = features if action is None else torch.cat([features, action], 1)
    layers = [x.to(weights[0].dtype).T.expand(weights[0].shape[0], -1, -1)]
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        layers.append(ACTIVATIONS[activation][0](torch.baddbmm(bias, weight, layers[-1])))
    return layers


class _Hidden(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, activation: str, features: Tensor, action: Tensor | None, *weights: Tensor
    ) -> Tensor:
        layers = _activations(activation, features, action, weights)
        ctx.derivative, ctx.features = ACTIVATIONS[activation][1], features.shape[1]
        ctx.save_for_backward(*layers, *weights[::2])
        return layers[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, wants_features, wants_action, wants_weights, *_ = ctx.needs_input_grad
        assert not wants_features, "encoders have nothing to learn"
        saved = ctx.saved_tensors
        depth = len(saved) // 2
        layers, matrices = saved[: depth + 1], saved[depth + 1 :]
        for_weights: list[Tensor | None] = [None] * (2 * depth)
        for index in reversed(range(depth)):
            # In place is safe: the output layer made this gradient, and nothing else reads it.
            gradient = ctx.derivative(gradient, layers[index + 1])
            if wants_weights:
                x = layers[index]
                for_weights[2 * index] = gradient.bmm(x.mT) if index else x.bmm(gradient.mT).mT
                for_weights[2 * index + 1] = gradient.sum(2, keepdim=True)
            if index:
                gradient = matrices[index].mT.bmm(gradient)
        for_action = None
        if wants_action:
            for_action = matrices[0][..., ctx.features :].mT.bmm(gradient).sum(0).T
        return None, None, for_action, *for_weights


def hidden_layers(
    activation: str, features: Tensor, action: Tensor | None, weights: Sequence[Tensor]
) -> Tensor:
    """`weights` alternate between a layer's matrix and its bias."""
    if torch.is_grad_enabled() and not torch.compiler.is_exporting():
        output: Tensor = _Hidden.apply(activation, features, action, *weights)
        return output
    return _activations(activation, features, action, weights)[-1]
