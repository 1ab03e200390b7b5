"""Soft actor-critic (Haarnoja et al., 2018), with scalar or quantile critics."""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.agent import Pilot
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.experience import Experience
from saferl_core.learners.imitation import dither_of
from saferl_core.learners.learner import Learner
from saferl_core.learners.penalties import CostLimit
from saferl_core.learners.sac.batches import SacBatch, batches
from saferl_core.learners.sac.settings import SacSettings
from saferl_core.nn.critics import CriticSpec, make_critic
from saferl_core.nn.descent import Descent, Diagnostics, cosine_pace
from saferl_core.nn.objectives import CriticFit
from saferl_core.nn.policies import PolicyKind
from saferl_core.nn.specs import quantile_spec
from saferl_core.rollout.actors import Decision, View

_CRITIC_HEAD_START = 0.1  # of the run: following untrained critics would undo a warm start
_ANCHOR = 10.0  # on the squared distance from the controller: far more than a new critic's slope
_ANCHOR_HALF_LIFE = 0.025  # of the run, so that it is gone by a third of it


class Sac(Learner):
    is_off_policy = True
    resumable = (
        *Learner.resumable,
        "log_temperature",
        "fit",
        "cost_fit",
        "_actor",
        "_temperature",
    )

    def __init__(self, settings: SacSettings, experience: Experience) -> None:
        super().__init__(settings, experience)
        network, size = self.network, self.encoder.size
        self._head_start = _CRITIC_HEAD_START * (experience.settings.warm_start != NO_FILE)
        spec = CriticSpec(
            signal="reward",
            network=network,
            ensemble=settings.ensemble,
            quantiles=quantile_spec(settings) if settings.critic == "iqn" else None,
        )
        device = experience.hardware.device
        critic = make_critic(size, experience.task.actions, spec).to(device)
        rate, optimizer = settings.critic_learning_rate, settings.optimizer
        self.fit = CriticFit("critic", critic, rate, settings.huber, optimizer=optimizer)
        self.cost_fit = None
        if isinstance(experience.penalty, CostLimit):  # one member: the lowest would flatter
            spec = CriticSpec(signal="reward", network=network, ensemble=1)
            critic = make_critic(size, experience.task.actions, spec).to(device)
            self.cost_fit = CriticFit("cost_critic", critic, rate, optimizer=optimizer)
        self._actor = Descent(
            "actor", self.policy.parameters(), settings.actor_learning_rate, optimizer
        )
        start = math.log(settings.temperature)
        self.log_temperature = torch.tensor(start, device=device, requires_grad=True)
        self._temperature = Descent(
            "temperature", [self.log_temperature], settings.temperature_learning_rate
        )

        self._teacher: Pilot | None = None
        self._batches: Iterator[SacBatch] = iter(())

    def policy_kind(self) -> PolicyKind:
        return "squashed" if self.settings.policy == "gaussian" else "deterministic"

    def imitate(self, first: Transitions) -> None:
        super().imitate(first)
        self._teacher = copy.deepcopy(self.pilot).requires_grad_(False)
        self._dither = dither_of(self._agent, first)

    @torch.inference_mode()
    def act(self, view: View) -> Decision:
        if self._teacher is None:
            return super().act(view)
        features = self.encoder.forward(self._agent.tensor(view.inputs(self._agent.layout)))
        action = self.policy.act_within(features, self._dither)
        return Decision(self._agent.codec.decode(action).cpu().numpy())

    def updates_due(self, steps: int) -> int:
        burst = self.settings.burst
        return int(steps * self.settings.update_ratio) // burst * burst

    def catch_up(self, steps: int, progress: float) -> list[Diagnostics]:
        owed = self.updates_due(steps) - self.updates
        self._batches = batches(self.experience, self.pilot, self.settings, owed)
        return super().catch_up(steps, progress)

    def update(self, progress: float) -> Diagnostics:
        settings, batch = self.settings, next(self._batches)
        pace = cosine_pace(progress, settings.decay_share)
        self.temperature = self.log_temperature.detach().exp()
        diagnostics = self._fit_critic(self.fit, batch, batch.reward, self.temperature, pace)
        if self.cost_fit:
            diagnostics |= self._fit_critic(self.cost_fit, batch, batch.cost, 0.0, pace)
        if self.updates % settings.actor_interval == 0 and progress >= self._head_start:
            diagnostics |= self._improve_policy(batch, pace, progress)
            self.penalty.update(progress)
        if self.updates % settings.target_interval == 0:
            for fit in filter(None, (self.fit, self.cost_fit)):
                fit.follow(settings.polyak)
        return diagnostics

    def value(self, batch: SacBatch, action: Tensor) -> Tensor:
        """Q(s, a) [rows], the lowest of the ensemble. Gradients reach the action alone."""
        with torch.no_grad():
            adaptive = self.settings.measure == "adaptive"
            danger = self.penalty.risk(batch.obs, action) if adaptive else None
        return self.fit.critic.forward(batch.features, action, danger)

    def actor_loss(self, batch: SacBatch, action: Tensor, log_prob: Tensor) -> Tensor:
        """α log π(a|s) - Q(s, a), for each row. Any penalty is added to it."""
        return self.temperature * log_prob - self.value(batch, action)

    def critic_loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        """Of scalar critics. Both are [members, rows]."""
        return functional.mse_loss(estimates, targets)

    def _fit_critic(
        self,
        fit: CriticFit,
        batch: SacBatch,
        signal: Tensor,
        temperature: Tensor | float,
        pace: float,
    ) -> Diagnostics:
        """Q(s, a) → Σ γᵏ r + γⁿ (Q'(s', a') - α log π(a'|s')), where Q' is [batch, quantiles]."""
        with torch.no_grad():
            values, masses = fit.target.backup(batch.next_features, batch.next_action)
            targets = signal.addcmul(batch.discount, values - temperature * batch.next_log_prob)
        return fit.regress(batch.features, batch.action, targets, masses, pace, self)

    def _improve_policy(self, batch: SacBatch, pace: float, progress: float) -> Diagnostics:
        """Then it steers α to the target entropy."""
        settings, penalty, obs = self.settings, self.penalty, batch.obs
        action, log_prob = self.policy.differentiable(self.policy.forward(batch.features))
        anchor = _ANCHOR * 0.5 ** (progress / _ANCHOR_HALF_LIFE)
        loss = self.checked("actor_loss", self.actor_loss(batch, action, log_prob), len(obs))
        if self.cost_fit:
            cost = self.cost_fit.critic.forward(batch.features, action)
            loss = (loss + penalty.multiplier * cost) / (1 + penalty.multiplier)
        charge = penalty.checked("on_actor", penalty.on_actor(obs, action), len(obs))
        loss = loss + self.experience.scale * charge
        if self._teacher is not None and anchor > 1e-3:
            loss = loss + anchor * (action - self._teacher.act(obs)).square().sum(1)
        entropy = -log_prob.detach().mean()
        if settings.learn_temperature:
            self._temperature.minimise(self.log_temperature * (entropy - settings.target_entropy))
        return self._actor.minimise(
            loss.mean(), pace, entropy=entropy, temperature=self.temperature
        )
