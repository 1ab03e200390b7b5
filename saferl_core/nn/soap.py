"""SOAP (Vyas et al., 2024): Adam, in the eigenbases of each layer's gradients.

A layer's inputs are strongly correlated, so Adam's one rate for each weight suits few directions.
In the eigenbases they are not. That costs four more products a layer, and saves many steps.
"""

import torch
from torch import Tensor

from saferl_core.nn.networks import uses_bfloat16_products

_SAMPLE_EVERY = 4  # steps; neighbouring gradients say much the same of the covariances
_MEMORY = 0.98  # of those, for each sample: about two refreshes
_REFRESH_EVERY = 100  # steps, as one eigendecomposition takes as long as several updates


class RotatedLayer:
    """G = [∂weight, ∂bias] is [members, outputs, inputs + 1]. The columns of L and R are the
    eigenvectors of E[G Gᵀ] and E[Gᵀ G]. Adam sees Lᵀ G R, and its step is turned back."""

    resumable = ("_covariances", "_bases")

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._weight, self._bias = weight, bias
        self.gradient = torch.zeros_like(torch.cat([weight, bias], 2))  # the latest G
        members, *sizes = self.gradient.shape
        # Zero, so that the first gradient moves nothing, and only sets them.
        self._bases = [weight.new_zeros(members, n, n) for n in sizes]
        self._covariances = [torch.zeros_like(basis) for basis in self._bases]

    def rotate(self, of_weight: Tensor, of_bias: Tensor) -> Tensor:
        gradient, (left, right) = torch.cat([of_weight, of_bias], 2), self._bases
        self.gradient.copy_(gradient)
        return _product(left.mT, gradient, right)

    def move_by(self, rotated_change: Tensor) -> None:
        left, right = self._bases
        change = _product(left, rotated_change, right.mT)
        self._weight.add_(change[..., :-1])
        self._bias.add_(change[..., -1:])

    def learn_the_bases(self, mean: Tensor, square: Tensor, taken: int) -> None:
        """After step number `taken`. `mean` and `square` are Adam's moments."""
        is_early = taken < _REFRESH_EVERY and taken.bit_count() == 1
        if is_early or taken % _SAMPLE_EVERY == 0:
            sides = self.gradient, self.gradient.mT
            for covariance, side in zip(self._covariances, sides, strict=True):
                covariance.baddbmm_(side, side.mT, beta=_MEMORY)
        if is_early or taken % _REFRESH_EVERY == 0:
            self._refresh(mean, square)

    def _refresh(self, mean: Tensor, square: Tensor) -> None:
        """The paper leaves the squares as they are. But a mean that is turned towards a square
        near 0 makes a step of any length, so they turn too, as variances do."""
        turns = []
        for basis, covariance in zip(self._bases, self._covariances, strict=True):
            # Dead units repeat the eigenvalue 0, on which float32 may not converge.
            new = torch.linalg.eigh(covariance.double()).eigenvectors.float()
            turns.append(basis.mT @ new)
            basis.copy_(new)
        left, right = turns
        mean.copy_(left.mT @ mean @ right)
        square.copy_(left.square().mT @ square @ right.square())


def _product(left: Tensor, middle: Tensor, right: Tensor) -> Tensor:
    """In the precision of the network's own products, which made the gradient."""
    if uses_bfloat16_products():
        return left.bfloat16().bmm(middle.bfloat16()).bmm(right.bfloat16()).float()
    return left.bmm(middle).bmm(right)
