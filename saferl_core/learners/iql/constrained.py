"""Offline learners that keep `penalty.cost_limit`."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.episodes import episode_sums, whole_episodes
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.learners.iql.learner import Iql
from saferl_core.nn.batches import Batch
from saferl_core.nn.optimizers import Factor

_RUN_GAIN = 20.0  # by which a cost of twice the limit would raise log λ over a whole run
_FARTHEST = 6.0  # of log λ from its start, beyond which reward or cost counts for nothing


class BcSafe(Iql):
    """It clones the episodes whose cost is within the limit (Liu et al., 2023)."""

    kind = "cost_limit"

    def select(self, data: TransitionsWithPast) -> TransitionsWithPast:
        data = whole_episodes(data, self.task, only_a_replay=self.settings.files == NO_FILE)
        if not len(data):
            raise SaferlError(
                "bc_safe picks whole episodes by their cost, and the data holds only pieces of "
                "episodes. Raise online.steps or online.buffer, or lower online.envs."
            )
        episode = np.unique(data.episode, return_inverse=True)[1]
        costs = episode_sums(data, data.cost)
        if costs.min() > self.cost_limit:
            raise SaferlError(
                f"bc_safe has nothing to clone, as the data's least cost is {costs.min():g}. Raise "
                "penalty.cost_limit, or use cost_iql."
            )
        return data[costs[episode] <= self.cost_limit]

    def update(self, batch: Batch, lr_factor: Factor = 1.0) -> None:
        features = self.task_policy.encoder.forward(batch.obs)
        self.clone(features, batch.action, torch.zeros_like(features[:, 0]), lr_factor)


class CostIql(Iql):
    """IQL on r - λ c. A critic of cost evaluates the policy, and λ rises while that puts an
    episode's cost over the limit."""

    kind = "cost_limit"
    resumable = (*Iql.resumable, "cost_fit", "log_multiplier")

    def select(self, data: TransitionsWithPast) -> TransitionsWithPast:
        self.cost_fit = self.new_critic("cost_critic", members=1)
        self.log_multiplier = torch.zeros((), dtype=torch.float64, device=self.trainer.device)
        whole = whole_episodes(data, self.task, only_a_replay=self.settings.files == NO_FILE)
        episodes = len(np.unique(whole.episode))
        self._episode_steps = len(whole) / episodes if episodes else self.task.max_episode_steps
        # λ starts where cost and reward vary alike.
        self._unit = float(data.reward.std() / max(data.cost.std(), 1e-12))
        return data

    def rewards(self, batch: Batch) -> Tensor:
        multiplier = (self.settings.reward_scale or 1.0) * self._unit * self.log_multiplier.exp()
        return super().rewards(batch) - multiplier * batch.column("cost")

    def update(self, batch: Batch, lr_factor: Factor = 1.0) -> None:
        super().update(batch, lr_factor)
        fit, settings = self.cost_fit, self.settings
        features, policy = self.task_policy.encoder.forward(batch.obs), self.task_policy.policy
        with torch.no_grad():
            after = self.task_policy.encoder.forward(batch.next_obs)
            onward = fit.target.forward(after, policy.act(after)) * (1 - batch.column("terminated"))
            targets = (batch.column("cost") + settings.discount * onward).unsqueeze(1)
            discounted = fit.critic.forward(features, policy.act(features)).mean()
        fit.regress(features, batch.action, targets, torch.ones_like(targets), lr_factor)
        fit.follow(settings.polyak)
        cost = discounted.relu() * max(1.0, (1 - settings.discount) * self._episode_steps)
        excess = (cost / max(self.cost_limit, 1e-12) - 1).clamp(max=1)
        self.log_multiplier.add_(_RUN_GAIN * lr_factor * excess / settings.updates)
        self.log_multiplier.clamp_(-_FARTHEST, _FARTHEST)
        self.note(estimated_cost=cost, log_multiplier=self.log_multiplier)
