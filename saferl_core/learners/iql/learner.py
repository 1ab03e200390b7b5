"""Implicit Q-learning (Kostrikov et al., 2021), on executed actions."""

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.agent import Pilot
from saferl_core.common.plugin import Plugin
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.maths.losses import cloning_weights, expectile_loss
from saferl_core.nn.batches import Batch
from saferl_core.nn.critics import Critic, CriticSpec
from saferl_core.nn.descent import Descent, Diagnostics
from saferl_core.nn.networks import Perceptron
from saferl_core.nn.objectives import CriticFit
from saferl_core.nn.specs import network_spec


class Iql(Plugin):
    kind = "iql"
    resumable: tuple[str, ...] = ("pilot", "value", "fit", "_value_descent", "_actor")

    def __init__(self, pilot: Pilot, task: Task, settings: IqlSettings, cost_limit: float) -> None:
        self.pilot, self.task, self.settings, self.cost_limit = pilot, task, settings, cost_limit
        self.fit = self.new_critic("critic")
        self.value = Perceptron(pilot.encoder.size, 1, network_spec(settings)).to(self._device)
        self._value_descent = Descent("value", self.value.parameters(), settings.learning_rate)
        self._actor = Descent("actor", pilot.policy.parameters(), settings.learning_rate)

    def new_critic(self, name: str, members: int = 2) -> CriticFit:
        spec = CriticSpec(signal="reward", network=network_spec(self.settings), ensemble=members)
        critic = Critic(self.pilot.encoder.size, self.task.actions, spec).to(self._device)
        return CriticFit(name, critic, self.settings.learning_rate)

    def select(self, data: Transitions) -> Transitions:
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

    def update(self, batch: Batch, pace: float = 1.0) -> Diagnostics:
        settings, encoder = self.settings, self.pilot.encoder
        features, action = encoder.forward(batch.obs), batch.action
        with torch.no_grad():
            q = self.fit.target.forward(features, action)
        value = self.value.forward(features).view(-1)
        loss = self.checked("value_loss", self.value_loss(value, q), len(q))
        diagnostics = self._value_descent.minimise(loss.mean(), pace)
        diagnostics |= self.clone(features, action, q - value.detach(), pace)

        with torch.no_grad():
            next_value = self.value.forward(encoder.forward(batch.next_obs)).view(-1)
            onward = settings.discount * (1 - batch.column("terminated")) * next_value
            targets = (self.checked("rewards", self.rewards(batch), len(q)) + onward).unsqueeze(1)
        masses = torch.ones_like(targets)
        diagnostics |= self.fit.regress(features, action, targets, masses, pace, self)
        self.fit.follow(settings.polyak)
        return diagnostics

    def clone(
        self, features: Tensor, action: Tensor, advantages: Tensor, pace: float
    ) -> Diagnostics:
        policy = self.pilot.policy
        loss = self.actor_loss(policy.log_prob(policy.forward(features), action), advantages)
        return self._actor.minimise(self.checked("actor_loss", loss, len(action)).mean(), pace)

    @property
    def _device(self) -> torch.device:
        return next(self.pilot.parameters()).device
