"""Advantage-weighted regression (Peng et al., 2019)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.common.errors import warn
from saferl_core.learners.awr.settings import AwrSettings
from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import ReplayLearner
from saferl_core.learners.penalties import Penalty
from saferl_core.maths.losses import cloning_weights, standardised
from saferl_core.maths.returns import lambda_returns
from saferl_core.nn.descent import Descent, Diagnostics, cosine_pace
from saferl_core.nn.networks import Perceptron
from saferl_core.nn.objectives import cloning_loss
from saferl_core.nn.specs import network_spec


def advantage_weights(advantages: Tensor, settings: AwrSettings) -> Tensor:
    return cloning_weights(standardised(advantages) / settings.beta, settings.max_weight)


class Awr(ReplayLearner):
    """One update is a whole round, over the newest finished episodes."""

    resumable = (*ReplayLearner.resumable, "value", "_value_descent", "_actor")

    def __init__(self, settings: AwrSettings, experience: Experience) -> None:
        super().__init__(experience, "gaussian", network_spec(settings, settings.noisy_layers))
        if type(experience.penalty).on_actor is not Penalty.on_actor:
            warn(
                "AWR has no actor loss that follows a critic, so the penalty's on_actor is ignored."
            )
        value = Perceptron(self.pilot.encoder.size, 1, network_spec(settings))
        for weights in value.last.parameters():  # or its first errors would drown the advantages
            weights.data.zero_()
        self.value, self._settings = value.to(experience.hardware.device), settings
        self._value_descent = Descent(
            "value", value.parameters(), settings.value_learning_rate, settings.value_optimizer
        )
        self._actor = Descent(
            "actor",
            self.pilot.policy.parameters(),
            settings.actor_learning_rate,
            settings.actor_optimizer,
        )

    def updates_due(self, steps: int) -> int:
        return steps // self._settings.round_steps

    def update(self, progress: float) -> Diagnostics:
        settings, experience = self._settings, self._experience
        diagnostics: Diagnostics = {}
        rows = experience.replay.finished_rows(settings.kept_steps)
        if not len(rows):
            return {}
        batch, encoder, pace = (
            experience.batch(rows),
            self.pilot.encoder,
            cosine_pace(progress, 0.5),
        )
        features, next_features = encoder.forward(batch.obs), encoder.forward(batch.next_obs)
        # Values are learned as an average reward a step, which is of about the reward's size.
        rewards = (1 - experience.discount) * experience.rewards(rows)

        returns = self._returns(rows, rewards, next_features)
        for some in torch.randint(len(rows), (settings.value_updates, settings.batch_size)):
            loss = functional.mse_loss(self._values(features[some]), returns[some])
            diagnostics |= self._value_descent.minimise(loss, pace)

        with torch.no_grad():
            advantages = self._returns(rows, rewards, next_features) - self._values(features)
        weights, action = (
            advantage_weights(advantages, settings),
            batch.actions(experience.trains_on),
        )
        for some in torch.randint(len(rows), (settings.actor_updates, settings.batch_size)):
            loss = cloning_loss(self.pilot.policy, features[some], action[some], weights[some])
            diagnostics |= self._actor.minimise(loss, pace)
        experience.penalty.update(progress)
        return diagnostics

    def _values(self, features: Tensor) -> Tensor:
        return self.value.forward(features).view(-1)

    @torch.no_grad()
    def _returns(self, rows: np.ndarray, rewards: Tensor, next_features: Tensor) -> Tensor:
        replay = self._experience.replay
        position = np.full(replay.capacity + 1, -1)  # the spare entry answers for "no successor"
        position[rows] = np.arange(len(rows))
        returns = lambda_returns(
            rewards.cpu().numpy(),
            self._values(next_features).cpu().numpy(),
            replay.table.terminated[rows],
            position[replay.successor[rows]],
            self._experience.discount,
            self._settings.trace_decay,
        )
        return torch.from_numpy(returns).to(rewards.device)
