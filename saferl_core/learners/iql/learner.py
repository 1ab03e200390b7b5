"""Implicit Q-learning (Kostrikov et al., 2021), on executed actions."""

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.agent import TaskPolicy
from saferl_core.common.plugin import Plugin
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.maths.losses import cloning_weights, expectile_loss
from saferl_core.nn.batches import Batch
from saferl_core.nn.compute import Compute
from saferl_core.nn.critics import Critic, CriticSpec
from saferl_core.nn.networks import MLP
from saferl_core.nn.objectives import CriticFit
from saferl_core.nn.optimizers import Factor
from saferl_core.nn.specs import network_spec
from saferl_core.nn.trainer import Trainer


class Iql(Plugin):
    kind = "iql"
    fixed = ("task_policy", "trainer")
    resumable: tuple[str, ...] = ("task_policy", "value", "fit", "trainer")

    def __init__(
        self,
        task_policy: TaskPolicy,
        task: Task,
        settings: IqlSettings,
        cost_limit: float,
        compute: Compute,
    ) -> None:
        self.task_policy, self.task = task_policy, task
        self.settings, self.cost_limit = settings, cost_limit
        self.trainer = Trainer(compute, settings.width, settings.updates, [self])
        self.fit = self.new_critic("critic")
        self.value = MLP(task_policy.encoder.size, 1, network_spec(settings)).to(
            self.trainer.device
        )
        self._value_optimizer = self.trainer.optimizer(
            "value", self.value.parameters(), settings.learning_rate
        )
        self._actor = self.trainer.optimizer(
            "actor", task_policy.policy.parameters(), settings.learning_rate
        )

    def new_critic(self, name: str, members: int = 2) -> CriticFit:
        spec = CriticSpec(signal="reward", network=network_spec(self.settings), ensemble=members)
        critic = Critic(self.task_policy.encoder.size, self.task.actions, spec).to(
            self.trainer.device
        )
        return CriticFit(self.trainer, name, critic, self.settings.learning_rate)

    def select(self, data: TransitionsWithPast) -> TransitionsWithPast:
        """The steps that it learns from. It is called once, with all of them."""
        return data

    def rewards(self, batch: Batch) -> Tensor:
        return (self.settings.reward_scale or 1.0) * batch.column("reward")

    def value_loss(self, value: Tensor, q: Tensor) -> Tensor:
        return expectile_loss(value, q, self.settings.expectile)

    def actor_loss(self, log_prob: Tensor, advantages: Tensor) -> Tensor:
        """Of the data's actions. Both are [rows]."""
        weights = cloning_weights(self.settings.beta * advantages, self.settings.max_weight)
        return -(weights * log_prob).mean()

    def critic_loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        """Both are [members, rows]."""
        return functional.mse_loss(estimates, targets)

    def update(self, batch: Batch, lr_factor: Factor = 1.0) -> None:
        settings, encoder = self.settings, self.task_policy.encoder
        features, action = encoder.forward(batch.obs), batch.action
        with torch.no_grad():
            q = self.fit.target.forward(features, action)
        value = self.value.forward(features).view(-1)
        loss = self.checked("value_loss", self.value_loss(value, q), len(q))
        self._value_optimizer.minimise(loss.mean(), lr_factor)
        self.clone(features, action, q - value.detach(), lr_factor)

        with torch.no_grad():
            next_value = self.value.forward(encoder.forward(batch.next_obs)).view(-1)
            onward = settings.discount * (1 - batch.column("terminated")) * next_value
            targets = (self.checked("rewards", self.rewards(batch), len(q)) + onward).unsqueeze(1)
        masses = torch.ones_like(targets)
        self.fit.regress(features, action, targets, masses, lr_factor, self)
        self.fit.follow(settings.polyak)
        self.trainer.train_added_networks(batch, lr_factor)

    def clone(
        self, features: Tensor, action: Tensor, advantages: Tensor, lr_factor: Factor
    ) -> None:
        policy = self.task_policy.policy
        loss = self.actor_loss(policy.log_prob(policy.forward(features), action), advantages)
        self._actor.minimise(self.checked("actor_loss", loss, len(action)).mean(), lr_factor)
