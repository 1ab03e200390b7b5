"""Implicit Q-learning (Kostrikov et al., 2021), on executed actions."""

import torch

from saferl_core.agent.agent import Pilot
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.maths.losses import cloning_weights, expectile_loss
from saferl_core.nn.batches import Batch
from saferl_core.nn.critics import Critic
from saferl_core.nn.descent import Descent, Diagnostics
from saferl_core.nn.networks import Perceptron
from saferl_core.nn.objectives import CriticFit, cloning_loss


class Iql:
    resumable = ("pilot", "value", "fit", "_value_descent", "_actor")

    def __init__(
        self, pilot: Pilot, critic: Critic, value: Perceptron, settings: IqlSettings
    ) -> None:
        self.pilot, self.value, self._settings = pilot, value, settings
        self.fit = CriticFit("critic", critic, settings.learning_rate)
        self._value_descent = Descent("value", value.parameters(), settings.learning_rate)
        self._actor = Descent("actor", pilot.policy.parameters(), settings.learning_rate)

    def update(self, batch: Batch, pace: float = 1.0) -> Diagnostics:
        settings, encoder = self._settings, self.pilot.encoder
        features, action = encoder.forward(batch.obs), batch.action
        with torch.no_grad():
            q = self.fit.target.forward(features, action)
        value = self.value.forward(features).view(-1)
        loss = expectile_loss(value, q, settings.expectile)
        diagnostics = self._value_descent.minimise(loss, pace)

        weights = cloning_weights(settings.beta * (q - value.detach()), settings.max_weight)
        loss = cloning_loss(self.pilot.policy, features, action, weights)
        diagnostics |= self._actor.minimise(loss, pace)

        with torch.no_grad():
            next_value = self.value.forward(encoder.forward(batch.next_obs)).view(-1)
            onward = settings.discount * (1 - batch.column("terminated")) * next_value
            targets = ((settings.reward_scale or 1.0) * batch.column("reward") + onward).unsqueeze(
                1
            )
        diagnostics |= self.fit.regress(features, action, targets, torch.ones_like(targets), pace)
        self.fit.follow(settings.polyak)
        return diagnostics
