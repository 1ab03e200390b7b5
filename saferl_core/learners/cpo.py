"""Constrained policy optimisation (Achiam et al., 2017)."""

from torch import Tensor

from saferl_core.learners.penalties import CostLimit
from saferl_core.learners.ppo.learner import Rollouts
from saferl_core.learners.trpo import Trpo
from saferl_core.maths.losses import standardised
from saferl_core.maths.trust_region import conjugate_gradients, constrained_step
from saferl_core.nn.optimizers import Diagnostics

_COSTED_EPISODES = 50  # the latest, whose mean stands for the policy's cost


class Cpo(Trpo):
    """One step a round: the most reward within the trust region, whose cost by a linear model
    keeps the limit. If none does, it is the one that lowers the cost most.

    The model is fitted to the very steps that choose the step, so most of the change in cost that
    it promises is their noise, and the cost would settle well over the limit. So the share of it
    that is counted on falls over the run, from 1 to `belief`."""

    keys = {"belief": 0.004}
    belief: float
    needs_a_cost_limit = True
    has_multiplier = False

    def improve_policy(self, steps: Rollouts, pace: float) -> Diagnostics:
        most_kl = pace * self.settings.target_kl / 2
        gain, cost = self._surrogates(steps)
        gradients = [self._gradient(gain), self._gradient(cost)]
        fisher = self._fisher(steps)
        natural = [conjugate_gradients(fisher, it, self.solver_steps) for it in gradients]
        progress = self.updates / self.updates_due(self.experience.settings.steps)
        excess = self._excess() / self.belief**progress
        step = constrained_step(gradients[0], gradients[1], natural[0], natural[1], excess, most_kl)

        def is_better() -> bool:
            new_gain, new_cost = self._surrogates(steps)
            keeps_the_limit = new_cost - cost <= max(-excess, 0) + 1e-6
            return bool(keeps_the_limit and (new_gain >= gain or excess > 0))

        return self._line_search(steps, step, most_kl, is_better)

    def _excess(self) -> float:
        """The cost over the limit, in the units of the cost's advantages: an average a step."""
        penalty = self.penalty
        assert isinstance(penalty, CostLimit)
        if not penalty.steered_costs:
            return -float("inf")
        cost = penalty.measured(penalty.steered_costs[-_COSTED_EPISODES:])
        per_step = (cost - penalty.settings.target_cost) / self.experience.episode_steps
        return (1 - self.experience.discount) * per_step

    def _surrogates(self, steps: Rollouts) -> tuple[Tensor, Tensor]:
        """The gain in reward, and the rise in cost."""
        ratio = self._ratio(steps)
        costs = steps.cost_advantages - steps.cost_advantages.mean()
        return (ratio * standardised(steps.reward_advantages)).mean(), (ratio * costs).mean()
