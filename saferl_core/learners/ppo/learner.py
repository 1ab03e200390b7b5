"""Proximal policy optimisation (Schulman et al., 2017), with or without a limit on cost."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import ReplayLearner
from saferl_core.learners.penalties import CostLimit, refuse_an_actor_term
from saferl_core.learners.ppo.settings import PpoSettings
from saferl_core.learners.values import Values
from saferl_core.maths.losses import clipped_surrogate
from saferl_core.nn.descent import Descent, Diagnostics, cosine_pace
from saferl_core.nn.specs import network_spec


def balanced(terms: list[Tensor]) -> Tensor:
    """(A - λ A_cost) / (1 + λ), with each term's own deviation in the divisor. Standardising the
    sum instead would magnify what is left when reward and cost are in balance."""
    deviation, mean = torch.std_mean(stacked := torch.stack(terms), dim=1, correction=0)
    return (stacked.sum(0) - mean.sum()) / deviation.sum().clamp(min=1e-12)


class Ppo(ReplayLearner):
    """One update is a whole round. It learns from what it proposed, so any shield is part of its
    environment."""

    resumable = (*ReplayLearner.resumable, "values", "_actor")

    def __init__(self, settings: PpoSettings, experience: Experience) -> None:
        super().__init__(experience, "squashed", network := network_spec(settings))
        refuse_an_actor_term(experience.penalty, "PPO")
        self._settings, self._policy, size = settings, self.pilot.policy, self.pilot.encoder.size
        self._actor = Descent("actor", self._policy.parameters(), settings.actor_learning_rate)
        names = ["value", "cost_value"] if isinstance(experience.penalty, CostLimit) else ["value"]
        rate = settings.value_learning_rate
        self.values = [Values(name, experience, size, network, rate) for name in names]

    def updates_due(self, steps: int) -> int:
        return steps // self._settings.round_steps

    def update(self, progress: float) -> Diagnostics:
        settings, experience, encoder = self._settings, self._experience, self.pilot.encoder
        first = experience.settings.warmup + self.updates * settings.round_steps
        rows = (first + np.arange(settings.round_steps)) % experience.replay.capacity
        batch, pace = experience.batch(rows), cosine_pace(progress, 0.5)
        features, next_features = encoder.forward(batch.obs), encoder.forward(batch.next_obs)
        experience.penalty.update(progress)

        signals = (
            (experience.rewards(rows), 1),
            (batch.column("cost"), -experience.penalty.multiplier),
        )
        diagnostics: Diagnostics = {}
        terms = []
        for values, (signal, weight) in zip(self.values, signals, strict=False):
            returns = values.returns(rows, signal, next_features, settings.trace_decay)
            terms.append(weight * (returns - values.of(features).detach()))
            for _ in range(settings.epochs):
                for some in self._minibatches():
                    diagnostics |= values.regress(features[some], returns[some], pace)
        action = batch.actions("proposed")
        return diagnostics | self._improve_policy(features, action, balanced(terms), pace)

    def _improve_policy(
        self, features: Tensor, action: Tensor, advantages: Tensor, pace: float
    ) -> Diagnostics:
        settings, policy = self._settings, self._policy
        with torch.no_grad():
            old = policy.log_prob(policy.forward(features), action)
        for _ in range(settings.epochs):
            for some in self._minibatches():
                output = policy.forward(features[some])
                log_ratio = policy.log_prob(output, action[some]) - old[some]
                loss = clipped_surrogate(log_ratio, advantages[some], settings.clip)
                if settings.entropy_bonus:
                    loss = loss + settings.entropy_bonus * policy.differentiable(output)[1].mean()
                diagnostics = self._actor.minimise(loss, pace)
            with torch.no_grad():
                log_ratio = policy.log_prob(policy.forward(features), action) - old
            if (moved := (log_ratio.expm1() - log_ratio).mean().item()) > settings.target_kl:
                break
        return diagnostics | {"kl": moved, "entropy": -old.mean().item()}

    def _minibatches(self) -> tuple[Tensor, ...]:
        rows, size = self._settings.round_steps, self._settings.batch_size
        return torch.randperm(rows, device=self._agent.device).tensor_split(max(1, rows // size))
