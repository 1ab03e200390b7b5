"""Advantage-weighted regression (Peng et al., 2019)."""

import torch
from torch import Tensor

from saferl_core.learners.awr.settings import AwrSettings
from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import Learner
from saferl_core.learners.penalties import refuse_an_actor_term
from saferl_core.learners.values import Values
from saferl_core.maths.losses import cloning_weights, standardised
from saferl_core.nn.objectives import cloning_loss
from saferl_core.nn.optimizers import Diagnostics, Factor, cosine_decay
from saferl_core.nn.policies import PolicyKind
from saferl_core.nn.specs import network_spec


def advantage_weights(advantages: Tensor, settings: AwrSettings) -> Tensor:
    return cloning_weights(standardised(advantages) / settings.beta, settings.max_weight)


class Awr(Learner):
    """One update is a whole round, over the newest finished episodes."""

    kind = "awr"
    resumable = (*Learner.resumable, "value")

    def __init__(self, settings: AwrSettings, experience: Experience) -> None:
        super().__init__(settings, experience)
        refuse_an_actor_term(experience.penalty, "AWR")
        rate = settings.value_learning_rate
        size, network = self.task_policy.encoder.size, network_spec(settings)
        self.value = Values(
            self.trainer, "value", experience, size, network, rate, settings.value_optimizer
        )
        self._actor = self.trainer.optimizer(
            "actor",
            self.task_policy.policy.parameters(),
            settings.actor_learning_rate,
            settings.actor_optimizer,
        )

    def policy_kind(self) -> PolicyKind:
        return "gaussian"

    def updates_due(self, steps: int) -> int:
        return steps // self.settings.round_steps

    def update(self, progress: float) -> Diagnostics:
        settings, experience = self.settings, self.experience
        diagnostics: Diagnostics = {}
        rows = experience.replay.finished_rows(settings.kept_steps)
        if not len(rows):
            return {}
        batch = experience.batch(rows)
        encoder = self.task_policy.encoder
        lr_factor = cosine_decay(progress, 0.5)
        features, next_features = encoder.forward(batch.obs), encoder.forward(batch.next_obs)
        rewards, decay = experience.rewards(rows), settings.trace_decay

        returns = self.value.returns(rows, rewards, next_features, decay)
        for some in self._minibatches(features, settings.value_updates):
            diagnostics |= self.value.regress(features[some], returns[some], lr_factor)

        returns = self.value.returns(rows, rewards, next_features, decay)
        advantages = returns - self.value.of(features).detach()
        weights = advantage_weights(advantages, settings)
        action = batch.actions(experience.trains_on)
        for some in self._minibatches(features, settings.actor_updates):
            inputs = features[some], action[some], weights[some], lr_factor
            diagnostics |= self.trainer.run(self._update_actor, *inputs)
        experience.penalty.update(progress)
        return diagnostics

    def _update_actor(
        self, features: Tensor, action: Tensor, weights: Tensor, lr_factor: Factor
    ) -> None:
        self._actor.minimise(cloning_loss(self.policy, features, action, weights), lr_factor)

    def _gradient_steps(self) -> int:
        return self.updates_due(self.experience.settings.steps) * int(self.settings.actor_updates)

    def _minibatches(self, rows: Tensor, count: int) -> Tensor:
        return torch.randint(len(rows), (count, self.settings.batch_size), device=rows.device)
