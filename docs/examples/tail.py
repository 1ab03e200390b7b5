"""Three ideas, each a subclass. docs/plugins.md runs them."""

import numpy as np
from torch.nn import functional

from saferl_core.api import CostLimit, Sac, SafetyCritic


class TailLimit(CostLimit):
    """Steers a quantile of the episodes' cost to the limit, in place of their mean."""

    keys = {"quantile": 0.9, "episodes": 100}

    def measure(self, costs):
        tail = np.quantile(self.episode_costs[-self.episodes :], self.quantile)
        self.note(cost_quantile=tail)
        return tail


class GentleSac(Sac):
    """Its actor also pays for large actions."""

    keys = {"effort": 0.1}

    def actor_loss(self, batch, action, log_prob):
        return super().actor_loss(batch, action, log_prob) + self.effort * action.square().sum(1)


class LogisticCritic(SafetyCritic):
    """Cross-entropy, in place of the squared error."""

    def critic_loss(self, estimates, targets):
        return functional.binary_cross_entropy(estimates.clamp(1e-6, 1 - 1e-6), targets)
