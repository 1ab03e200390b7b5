"""Offline learners that keep `penalty.cost_limit`."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.iql.learner import Iql
from saferl_core.nn.batches import Batch
from saferl_core.nn.descent import Diagnostics

_RUN_GAIN = 20.0  # by which a cost of twice the limit would raise log λ over a whole run
_FARTHEST = 6.0  # of log λ from its start, beyond which reward or cost counts for nothing


class BcSafe(Iql):
    """It clones the episodes whose cost is within the limit (Liu et al., 2023)."""

    kind = "cost_limit"

    def select(self, data: Transitions) -> Transitions:
        episode = np.unique(data.episode, return_inverse=True)[1]
        costs = np.bincount(episode, data.cost)
        if costs.min() > self.cost_limit:
            raise SaferlError(
                f"bc_safe has nothing to clone, as the data's least cost is {costs.min():g}. Raise "
                "penalty.cost_limit, or use cost_iql."
            )
        return data[costs[episode] <= self.cost_limit]

    def update(self, batch: Batch, pace: float = 1.0) -> Diagnostics:
        features = self.pilot.encoder.forward(batch.obs)
        return self.clone(features, batch.action, torch.zeros_like(features[:, 0]), pace)


class CostIql(Iql):
    """IQL on r - λ c. A critic of cost evaluates the policy, and λ rises while that puts an
    episode's cost over the limit."""

    kind = "cost_limit"
    resumable = (*Iql.resumable, "cost_fit", "log_multiplier")

    def select(self, data: Transitions) -> Transitions:
        self.cost_fit, self.log_multiplier = self.new_critic("cost_critic", members=1), 0.0
        self._episode_steps = len(data) / len(np.unique(data.episode))
        # λ starts where cost and reward vary alike.
        self._unit = float(data.reward.std() / max(data.cost.std(), 1e-12))
        return data

    def rewards(self, batch: Batch) -> Tensor:
        multiplier = (self.settings.reward_scale or 1.0) * self._unit * np.exp(self.log_multiplier)
        return super().rewards(batch) - float(multiplier) * batch.column("cost")

    def update(self, batch: Batch, pace: float = 1.0) -> Diagnostics:
        diagnostics, fit, settings = super().update(batch, pace), self.cost_fit, self.settings
        features, policy = self.pilot.encoder.forward(batch.obs), self.pilot.policy
        with torch.no_grad():
            after = self.pilot.encoder.forward(batch.next_obs)
            onward = fit.target.forward(after, policy.act(after)) * (1 - batch.column("terminated"))
            targets = (batch.column("cost") + settings.discount * onward).unsqueeze(1)
            discounted = fit.critic.forward(features, policy.act(features)).mean().item()
        diagnostics |= fit.regress(features, batch.action, targets, torch.ones_like(targets), pace)
        fit.follow(settings.polyak)
        cost = max(discounted, 0.0) * max(1.0, (1 - settings.discount) * self._episode_steps)
        excess = min(cost / max(self.cost_limit, 1e-12) - 1, 1.0)
        moved = self.log_multiplier + _RUN_GAIN * pace * excess / settings.updates
        self.log_multiplier = min(max(moved, -_FARTHEST), _FARTHEST)
        return diagnostics | {"estimated_cost": cost, "log_multiplier": self.log_multiplier}
