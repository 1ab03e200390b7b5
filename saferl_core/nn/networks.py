"""One network class: an ensemble of MLPs that runs as batched matrix products."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from saferl_core.common.task import Description, optional

_ACTIVATIONS: dict[str, Any] = {"relu": torch.relu_, "tanh": torch.tanh_, "elu": nn.functional.elu_}
_BFLOAT16 = ContextVar("bfloat16", default=False)


@contextmanager
def bfloat16_products(enabled: bool) -> Iterator[None]:
    """Hidden layers multiply in bfloat16. Weights and outputs stay float32, since eight bits
    cannot tell two close values of Q apart."""
    token = _BFLOAT16.set(enabled)
    try:
        yield
    finally:
        _BFLOAT16.reset(token)


def uses_bfloat16_products() -> bool:
    return not torch.compiler.is_exporting() and _BFLOAT16.get()


class NetworkSpec(Description):
    width: int = 128
    depth: int = 2
    activation: Literal["relu", "tanh", "elu"] = "relu"
    noisy: bool = False
    layer_norm: bool = optional(False)  # before each activation, with no weights of its own


class Layer(nn.Module):
    """With `noisy`, its weights carry learned, factorised noise (Fortunato et al., 2018)."""

    def __init__(self, members: int, inputs: int, outputs: int, noisy: bool) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, outputs, 1).uniform_(-bound, bound))
        self.spread = nn.Parameter(torch.full_like(self.weight, 0.1 * bound)) if noisy else None

    def weights(self, with_noise: bool) -> tuple[Tensor, Tensor]:
        if not with_noise or self.spread is None:
            return self.weight, self.bias
        into, out = torch.randn_like(self.spread[:, :1]), torch.randn_like(self.bias)
        noise = into.sign() * into.abs().sqrt() * out.sign() * out.abs().sqrt()
        return self.weight + self.spread * noise, self.bias


class MLP(nn.Module):
    def __init__(self, inputs: int, outputs: int, spec: NetworkSpec, members: int = 1) -> None:
        super().__init__()
        sizes = [inputs, *[spec.width] * spec.depth, outputs]
        self._stack = [Layer(members, a, b, spec.noisy) for a, b in pairwise(sizes)]
        self.layers = nn.ModuleList(self._stack)
        self._activation: Callable[[Tensor], Tensor] = _ACTIVATIONS[spec.activation]
        self._layer_norm = spec.layer_norm

    @property
    def first(self) -> Layer:
        return self._stack[0]

    @property
    def last(self) -> Layer:
        return self._stack[-1]

    def forward(
        self,
        features: Tensor,
        action: Tensor | None = None,
        with_noise: bool = False,
        frozen: bool = False,
    ) -> Tensor:
        """From [batch, inputs], or a batch for each member, to [members, batch, outputs].

        If `frozen`, gradients reach the inputs alone.
        """
        weights = [layer.weights(with_noise) for layer in self._stack]
        if frozen and torch.is_grad_enabled():
            weights = [(matrix.detach(), bias.detach()) for matrix, bias in weights]
        *hidden, (last_matrix, last_bias) = weights
        x = features if action is None else torch.cat([features, action], 1)
        if narrow := uses_bfloat16_products():
            x, hidden = x.bfloat16(), [(m.bfloat16(), bias.bfloat16()) for m, bias in hidden]
        # The batch comes last: with it first, BLAS is ten times slower on the final thin product.
        x = x.mT.expand(last_matrix.shape[0], -1, -1)
        for matrix, bias in hidden:
            x = torch.baddbmm(bias, matrix, x)
            x = self._activation(_normalised(x) if self._layer_norm else x)
        return torch.baddbmm(last_bias, last_matrix, x.float() if narrow else x).mT


def _normalised(units: Tensor) -> Tensor:
    """Over the units of [members, units, batch]."""
    centred = units.float() - units.float().mean(1, keepdim=True)
    return (centred * (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()).to(units.dtype)


class Ensemble(nn.Module):
    """Networks of the user's, called as the members of an `MLP` are."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(
        self, features: Tensor, action: Tensor | None = None, frozen: bool = False
    ) -> Tensor:
        inputs = features if action is None else torch.cat([features, action], 1)
        return torch.stack([member(inputs) for member in self.members])
