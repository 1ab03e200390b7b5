"""First-order constrained optimisation in policy space (Zhang et al., 2020)."""

from torch import Tensor

from saferl_core.learners.ppo.learner import Ppo, Rollouts


class Focops(Ppo):
    """The best policy within the trust region is the old one times exp(A / temperature). This
    moves towards it, in the states where it has not yet left that region."""

    keys = {"temperature": 1.5}
    temperature: float
    needs_a_cost_limit = True

    def actor_loss(self, steps: Rollouts, output: Tensor, log_ratio: Tensor) -> Tensor:
        divergence = self.policy.divergence(output, steps.output)
        inside = divergence.detach() <= self.settings.target_kl
        self.note(inside_the_region=inside)
        return inside * (divergence - log_ratio.exp() * steps.advantages / self.temperature)
