"""Gradient steps, checked for divergence."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from saferl_core.common.errors import Diverged

Diagnostics = dict[str, float]


class Descent:
    """Adam, or SGD with momentum, on one named part.

    It calls torch's fused kernel itself: torch.optim takes seconds to import, and its bookkeeping
    outweighs the arithmetic on networks this small.
    """

    resumable = ("steps", "means", "squares")

    def __init__(
        self, name: str, parameters: Iterable[Tensor], learning_rate: float, kind: str = "adam"
    ) -> None:
        self.name, self._parameters = name, list(parameters)
        self._learning_rate, self._kind = learning_rate, kind
        self.steps = torch.zeros((), device=self._parameters[0].device)
        self.means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self._parameters]

    def minimise(self, loss: Tensor, pace: float = 1.0) -> Diagnostics:
        """One step, at `pace` times the learning rate. Other parts in the graph get no gradient."""
        value = loss.item()
        if not math.isfinite(value):
            raise Diverged(self.name)
        found = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradients, rate = [gradient.contiguous() for gradient in found], pace * self._learning_rate
        with torch.no_grad():
            self.steps += 1
            if self._kind == "sgd":
                torch._foreach_mul_(self.means, 0.9)
                torch._foreach_add_(self.means, gradients)
                torch._foreach_add_(self._parameters, self.means, alpha=-rate)
            else:
                torch._fused_adam_(
                    *(self._parameters, gradients, self.means, self.squares),
                    *([], [self.steps] * len(gradients)),
                    lr=rate,
                    beta1=0.9,
                    beta2=0.999,
                    weight_decay=0.0,
                    eps=1e-8,
                    amsgrad=False,
                    maximize=False,
                )
        return {f"{self.name}_loss": value}


def cosine_pace(progress: float, decay_share: float = 1.0) -> float:
    """1, falling along a cosine to 0.02 over the last `decay_share` of the run."""
    into_decay = max(0.0, 1 - (1 - progress) / decay_share) if decay_share else 0.0
    return 0.02 + 0.49 * (1 + math.cos(math.pi * into_decay))
