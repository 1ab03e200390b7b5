"""SOAP (Vyas et al., 2024): Adam, in the eigenbases of each layer's gradients.

A layer's inputs are strongly correlated, so Adam's one rate for each weight suits few directions.
In the eigenbases they are not. That costs four more products a layer, and saves many steps.
"""

import torch
from torch import Tensor

_SAMPLE_EVERY = 4  # steps; neighbouring gradients say much the same of the covariances
_MEMORY = 0.98  # of those, for each sample: about two refreshes
_REFRESH_EVERY = 100  # steps, as one eigendecomposition takes as long as several updates


class RotatedLayer:
    """G = [∂weight, ∂bias] is [members, outputs, inputs + 1]. The columns of L and R are the
    eigenvectors of E[G Gᵀ] and E[Gᵀ G]. Adam sees Lᵀ G R, and writes its step into `step`."""

    resumable = ("_covariances", "_bases")

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._weight, self._bias = weight, bias
        self.step = torch.zeros_like(torch.cat([weight, bias], 2))
        members, *sizes = self.step.shape
        self._bases = [torch.eye(n, device=weight.device).repeat(members, 1, 1) for n in sizes]
        self._covariances = [torch.zeros_like(basis) for basis in self._bases]

    def rotate(
        self, of_weight: Tensor, of_bias: Tensor, mean: Tensor, square: Tensor, taken: int
    ) -> Tensor:
        """The gradient of step number `taken`. `mean` and `square` are Adam's moments."""
        gradient, (left, right) = torch.cat([of_weight, of_bias], 2), self._bases
        is_early = taken < _REFRESH_EVERY and taken.bit_count() == 1
        if is_early or taken % _SAMPLE_EVERY == 0:
            for covariance, g in zip(self._covariances, (gradient, gradient.mT), strict=True):
                covariance.baddbmm_(g, g.mT, beta=_MEMORY)
        if is_early or taken % _REFRESH_EVERY == 0:
            self._refresh(mean, square)
        return left.mT.bmm(gradient).bmm(right)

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

    def take_step(self) -> None:
        left, right = self._bases
        change = left.bmm(self.step).bmm(right.mT)
        self._weight += change[..., :-1]
        self._bias += change[..., -1:]
        self.step.zero_()
