"""Advantage-weighted regression (Peng et al., 2019)."""

import torch
from torch import Tensor

from saferl_core.learners.awr.settings import AwrSettings
from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import Learner
from saferl_core.learners.penalties import refuse_an_actor_term
from saferl_core.learners.values import Values
from saferl_core.maths.losses import cloning_weights, standardised
from saferl_core.nn.descent import Descent, Diagnostics, cosine_pace
from saferl_core.nn.objectives import cloning_loss
from saferl_core.nn.policies import PolicyKind
from saferl_core.nn.specs import network_spec


def advantage_weights(advantages: Tensor, settings: AwrSettings) -> Tensor:
    return cloning_weights(standardised(advantages) / settings.beta, settings.max_weight)


class Awr(Learner):
    """One update is a whole round, over the newest finished episodes."""

    kind = "awr"
    resumable = (*Learner.resumable, "value", "_actor")

    def __init__(self, settings: AwrSettings, experience: Experience) -> None:
        super().__init__(settings, experience)
        refuse_an_actor_term(experience.penalty, "AWR")
        rate = settings.value_learning_rate
        size, network = self.pilot.encoder.size, network_spec(settings)
        self.value = Values("value", experience, size, network, rate, settings.value_optimizer)
        self._actor = Descent(
            "actor",
            self.pilot.policy.parameters(),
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
        encoder = self.pilot.encoder
        pace = cosine_pace(progress, 0.5)
        features, next_features = encoder.forward(batch.obs), encoder.forward(batch.next_obs)
        rewards, decay = experience.rewards(rows), settings.trace_decay

        returns = self.value.returns(rows, rewards, next_features, decay)
        for some in self._minibatches(features, settings.value_updates):
            diagnostics |= self.value.regress(features[some], returns[some], pace)

        returns = self.value.returns(rows, rewards, next_features, decay)
        advantages = returns - self.value.of(features).detach()
        weights = advantage_weights(advantages, settings)
        action = batch.actions(experience.trains_on)
        for some in self._minibatches(features, settings.actor_updates):
            loss = cloning_loss(self.pilot.policy, features[some], action[some], weights[some])
            diagnostics |= self._actor.minimise(loss, pace)
        experience.penalty.update(progress)
        return diagnostics

    def _minibatches(self, rows: Tensor, count: int) -> Tensor:
        return torch.randint(len(rows), (count, self.settings.batch_size), device=rows.device)
