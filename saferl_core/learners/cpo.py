"""Constrained policy optimisation (Achiam et al., 2017)."""

from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from saferl_core.learners.ppo.learner import Ppo, Rollouts
from saferl_core.maths.losses import standardised
from saferl_core.maths.trust_region import conjugate_gradients, constrained_step
from saferl_core.nn.descent import Diagnostics

_FISHER_ROWS = 2048  # the curvature needs far fewer than the gradients do
_BACKTRACKS = 10
_SHRINK = 0.8  # of the step, at each of those
_COSTED_EPISODES = 50  # the latest, whose mean stands for the policy's cost


class Cpo(Ppo):
    """One step a round: the most reward within the trust region, whose cost by a linear model
    keeps the limit. If none does, it is the one that lowers the cost most.

    The model is fitted to the very steps that choose the step, so most of the change in cost that
    it promises is their noise, and the cost would settle well over the limit. So the share of it
    that is counted on falls over the run, from 1 to `belief`."""

    keys = {"belief": 0.004, "damping": 0.1, "solver_steps": 15}
    belief: float
    damping: float
    solver_steps: int
    needs_a_cost_limit = True

    def improve_policy(self, steps: Rollouts, pace: float) -> Diagnostics:
        weights, most = list[Tensor](self.policy.parameters()), pace * self.settings.target_kl / 2
        start = parameters_to_vector(weights).detach().clone()
        gain, cost, _ = self._surrogates(steps)
        of_gain, of_cost = (_gradient(it, weights) for it in (gain, cost))
        curvature = self._fisher(steps, weights)
        ways = [conjugate_gradients(curvature, it, self.solver_steps) for it in (of_gain, of_cost)]
        progress = self.updates / self.updates_due(self.experience.settings.steps)
        excess = self._excess() / self.belief**progress
        step = constrained_step(of_gain, of_cost, ways[0], ways[1], excess, most)
        with torch.no_grad():
            for tries in range(_BACKTRACKS):
                vector_to_parameters(start + _SHRINK**tries * step, weights)
                new_gain, new_cost, moved = self._surrogates(steps)
                gains = new_gain >= gain or excess > 0
                if moved <= 1.5 * most and gains and new_cost - cost <= max(-excess, 0) + 1e-6:
                    return {"kl": moved.item(), "backtracks": tries}
            vector_to_parameters(start, weights)
        return {"kl": 0.0, "backtracks": _BACKTRACKS}

    def _excess(self) -> float:
        """The cost over the limit, in the units of the cost's advantages: an average a step."""
        if not self.episode_costs:
            return -float("inf")
        mean = fmean(self.episode_costs[-_COSTED_EPISODES:])
        per_step = (mean - self.penalty.settings.cost_limit) / self.experience.episode_steps
        return (1 - self.experience.discount) * per_step

    def _surrogates(self, steps: Rollouts) -> tuple[Tensor, Tensor, Tensor]:
        """The gain in reward, the rise in cost, and the divergence from the old policy."""
        output = self.policy.forward(steps.features)
        ratio = (self.policy.log_prob(output, steps.action) - steps.log_prob).exp()
        costs = steps.cost_advantages - steps.cost_advantages.mean()
        gain = (ratio * standardised(steps.reward_advantages)).mean()
        return gain, (ratio * costs).mean(), self.policy.divergence(steps.output, output).mean()

    def _fisher(self, steps: Rollouts, weights: list[Tensor]) -> Callable[[Tensor], Tensor]:
        some = steps.pick(torch.randperm(len(steps.action))[:_FISHER_ROWS])
        moved = self.policy.divergence(some.output, self.policy.forward(some.features)).mean()
        slope = parameters_to_vector(torch.autograd.grad(moved, weights, create_graph=True))
        return lambda way: _gradient(slope @ way, weights) + self.damping * way


def _gradient(value: Tensor, weights: list[Tensor]) -> Tensor:
    parts = torch.autograd.grad(value, weights, retain_graph=True, materialize_grads=True)
    return torch.cat([part.reshape(-1) for part in parts])
