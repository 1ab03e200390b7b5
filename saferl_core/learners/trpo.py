"""Trust region policy optimisation (Schulman et al., 2015). Under a cost limit its advantages hold
the Lagrange multiplier, which makes it TRPO-Lagrangian (Ray et al., 2019)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from saferl_core.learners.ppo.learner import Ppo, Rollouts
from saferl_core.maths.trust_region import conjugate_gradients
from saferl_core.nn.optimizers import Diagnostics

_FISHER_ROWS = 2048  # the curvature needs far fewer than the gradients do
_BACKTRACKS = 10
_SHRINK = 0.8  # of the step, at each of those
_KL_SLACK = 1.5  # times the trust region, as its model is only quadratic


class Trpo(Ppo):
    """One natural-gradient step a round, to the edge of the trust region."""

    keys = {"damping": 0.1, "solver_steps": 15}
    damping: float
    solver_steps: int

    def improve_policy(self, steps: Rollouts, pace: float) -> Diagnostics:
        most_kl = pace * self.settings.target_kl / 2

        def gain() -> Tensor:
            return (self._ratio(steps) * steps.advantages).mean()

        gradient = self._gradient(before := gain())
        direction = conjugate_gradients(self._fisher(steps), gradient, self.solver_steps)
        step = direction * (2 * most_kl / (gradient @ direction).clamp(min=1e-12)).sqrt()
        return self._line_search(steps, step, most_kl, lambda: bool(gain() >= before))

    def _ratio(self, steps: Rollouts) -> Tensor:
        """Of each action's probability now to that when it was taken."""
        output = self.policy.forward(steps.features)
        return (self.policy.log_prob(output, steps.action) - steps.log_prob).exp()

    def _kl(self, steps: Rollouts) -> Tensor:
        return self.policy.divergence(steps.output, self.policy.forward(steps.features)).mean()

    def _gradient(self, value: Tensor, create_graph: bool = False) -> Tensor:
        parts = torch.autograd.grad(
            value,
            list(self.policy.parameters()),
            retain_graph=True,
            create_graph=create_graph,
            materialize_grads=True,
        )
        return torch.cat([part.reshape(-1) for part in parts])

    def _fisher(self, steps: Rollouts) -> Callable[[Tensor], Tensor]:
        """Its product with a vector."""
        some = steps.pick(torch.randperm(len(steps.action))[:_FISHER_ROWS])
        gradient = self._gradient(self._kl(some), create_graph=True)
        return lambda vector: self._gradient(gradient @ vector) + self.damping * vector

    @torch.no_grad()
    def _line_search(
        self, steps: Rollouts, step: Tensor, most_kl: float, is_better: Callable[[], bool]
    ) -> Diagnostics:
        start = parameters_to_vector(self.policy.parameters()).clone()
        for tries in range(_BACKTRACKS):
            self._set_the_weights(start + _SHRINK**tries * step)
            kl = self._kl(steps).item()
            if kl <= _KL_SLACK * most_kl and is_better():
                return {"kl": kl, "backtracks": tries}
        self._set_the_weights(start)
        return {"kl": 0.0, "backtracks": _BACKTRACKS}

    def _set_the_weights(self, vector: Tensor) -> None:
        weights = list(self.policy.parameters())
        for own, values in zip(weights, vector.split([it.numel() for it in weights]), strict=True):
            own.copy_(values.view_as(own))
