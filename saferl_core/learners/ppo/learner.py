"""Proximal policy optimisation (Schulman et al., 2017), with or without a limit on cost."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import Learner
from saferl_core.learners.penalties import CostLimit, refuse_an_actor_term
from saferl_core.learners.ppo.settings import PpoSettings
from saferl_core.learners.values import Values
from saferl_core.maths.losses import clipped_surrogate
from saferl_core.nn.optimizers import Diagnostics, Factor, cosine_decay


def balanced(terms: list[Tensor]) -> Tensor:
    """(A - λ A_cost) / (1 + λ), with each term's own standard deviation in the divisor.
    Standardising the sum instead would magnify what is left when reward and cost are in balance."""
    std, mean = torch.std_mean(stacked := torch.stack(terms), dim=1, correction=0)
    return (stacked.sum(0) - mean.sum()) / std.sum().clamp(min=1e-12)


class Rollouts(NamedTuple):
    """A round's steps, with what the policy that took them thought."""

    features: Tensor
    action: Tensor
    output: Tensor  # of the policy's network
    log_prob: Tensor
    advantages: Tensor  # (A - λ A_cost) / (1 + λ), centred and of about standard deviation 1
    reward_advantages: Tensor  # as an average a step, in the learner's reward
    cost_advantages: Tensor  # the same in the task's cost; 0 without a cost limit

    def pick(self, rows: Tensor) -> "Rollouts":
        return Rollouts(*(column[rows] for column in self))


class Ppo(Learner):
    """One update is a whole round. It learns from what it proposed, so any shield is part of its
    environment."""

    kind = "ppo"
    needs_a_cost_limit = False
    resumable = (*Learner.resumable, "values")

    def __init__(self, settings: PpoSettings, experience: Experience) -> None:
        super().__init__(settings, experience)
        refuse_an_actor_term(self.penalty, "PPO")
        rate, optimizer = settings.actor_learning_rate, settings.optimizer
        self._actor = self.trainer.optimizer("actor", self.policy.parameters(), rate, optimizer)
        names = ["value", "cost_value"] if isinstance(self.penalty, CostLimit) else ["value"]
        size, rate = self.encoder.size, settings.value_learning_rate
        self.values = [
            Values(self.trainer, name, experience, size, self.network, rate, optimizer)
            for name in names
        ]

    def updates_due(self, steps: int) -> int:
        return int(steps // self.settings.round_steps)

    def update(self, progress: float) -> Diagnostics:
        settings, experience, encoder = self.settings, self.experience, self.encoder
        first = experience.settings.warmup + self.updates * settings.round_steps
        rows = (first + np.arange(settings.round_steps)) % experience.replay.capacity
        batch, lr_factor = experience.batch(rows), cosine_decay(progress, 0.5)
        features, next_features = encoder.forward(batch.obs), encoder.forward(batch.next_obs)
        self.penalty.update(progress)

        diagnostics: Diagnostics = {}
        terms, signals = [], (experience.rewards(rows), experience.costs(rows))
        for values, signal in zip(self.values, signals, strict=False):
            returns = values.returns(rows, signal, next_features, settings.trace_decay)
            terms.append(returns - values.of(features).detach())
            for _ in range(settings.epochs):
                for some in self._minibatches(len(rows)):
                    diagnostics |= values.regress(features[some], returns[some], lr_factor)
        advantages = balanced([terms[0], *(-self.penalty.multiplier * cost for cost in terms[1:])])
        with torch.no_grad():
            action, output = batch.actions("proposed"), self.policy.forward(features)
            log_prob = self.policy.log_prob(output, action)
        of_reward, of_cost, *_ = *terms, torch.zeros_like(advantages)
        steps = Rollouts(features, action, output, log_prob, advantages, of_reward, of_cost)
        if (
            experience.settings.deterministic_envs
        ):  # whose actions say nothing of the policy's others
            steps = steps.pick(torch.from_numpy(np.flatnonzero(experience.explored[rows])))
        return (
            diagnostics
            | self.improve_policy(steps, lr_factor)
            | {"entropy": -log_prob.mean().item()}
        )

    def actor_loss(self, steps: Rollouts, output: Tensor, log_ratio: Tensor) -> Tensor:
        """`output` is the policy's now, and `log_ratio` that of its probability to the old one."""
        return clipped_surrogate(log_ratio, steps.advantages, self.settings.clip)

    def improve_policy(self, steps: Rollouts, pace: float) -> Diagnostics:
        settings, policy = self.settings, self.policy
        for _ in range(settings.epochs):
            for some in map(steps.pick, self._minibatches(len(steps.action))):
                diagnostics = self.trainer.run(self._update_actor, some, pace)
            with torch.no_grad():
                log_ratio = policy.log_prob(policy.forward(steps.features), steps.action)
                log_ratio -= steps.log_prob
            if (moved := (log_ratio.expm1() - log_ratio).mean().item()) > settings.target_kl:
                break
        return diagnostics | {"kl": moved}

    def _update_actor(self, steps: Rollouts, lr_factor: Factor) -> None:
        output = self.policy.forward(steps.features)
        log_ratio = self.policy.log_prob(output, steps.action) - steps.log_prob
        loss = self.actor_loss(steps, output, log_ratio)
        loss = self.checked("actor_loss", loss, len(log_ratio)).mean()
        if bonus := self.settings.entropy_bonus:
            loss = loss + bonus * self.policy.differentiable(output)[1].mean()
        self._actor.minimise(loss, lr_factor)
        self.trainer.train_added_networks(steps, lr_factor)

    def _gradient_steps(self) -> int:
        return (
            self.experience.settings.steps
            * int(self.settings.epochs)
            // int(self.settings.batch_size)
        )

    def _minibatches(self, rows: int) -> Tensor:
        """Of one size, so that one capture serves. Each pass leaves out other spare rows."""
        size = min(rows, self.settings.batch_size)
        return torch.randperm(rows, device=self._agent.device)[: rows // size * size].view(-1, size)
