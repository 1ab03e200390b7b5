"""Soft actor-critic (Haarnoja et al., 2018), with scalar or quantile critics."""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from saferl_core.agent.agent import TaskPolicy
from saferl_core.common.plugin import is_overridden_by_the_user
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.learners.experience import Experience
from saferl_core.learners.imitation import dither_of
from saferl_core.learners.learner import Learner
from saferl_core.learners.penalties import CostLimit
from saferl_core.learners.sac.batches import SacBatch, batches
from saferl_core.learners.sac.settings import SacSettings
from saferl_core.nn.critics import CriticSpec, QuantileSpec, make_critic
from saferl_core.nn.networks import Ensemble
from saferl_core.nn.objectives import CriticFit
from saferl_core.nn.optimizers import Diagnostics, Factor, cosine_decay
from saferl_core.nn.policies import PolicyKind
from saferl_core.nn.specs import quantile_spec
from saferl_core.rollout.actors import Decision, View

_CRITIC_HEAD_START = 0.1  # of the run: following untrained critics would undo a warm start
_ANCHOR = 10.0  # on the squared distance from the controller: far more than a new critic's gradient
_ANCHOR_HALF_LIFE = 0.025  # of the run, so that it is gone by a third of it


class Sac(Learner):
    is_off_policy = True
    resumable = (*Learner.resumable, "log_temperature", "fit", "cost_fit")

    def __init__(self, settings: SacSettings, experience: Experience) -> None:
        super().__init__(settings, experience)
        trainer = self.trainer
        self._head_start = _CRITIC_HEAD_START * (experience.settings.warm_start != NO_FILE)
        quantiles = quantile_spec(settings) if settings.critic == "iqn" else None
        self.fit = self._new_critic("critic", settings.ensemble, quantiles)
        self.cost_fit = None
        if isinstance(experience.penalty, CostLimit):  # one member: the lowest would flatter
            self.cost_fit = self._new_critic("cost_critic", 1, None)
        self._actor = trainer.optimizer(
            "actor", self.policy.parameters(), settings.actor_learning_rate, settings.optimizer
        )
        start = math.log(settings.temperature)
        self.log_temperature = torch.tensor(start, device=trainer.device, requires_grad=True)
        self._temperature = trainer.optimizer(
            "temperature", [self.log_temperature], settings.temperature_learning_rate
        )
        self._teacher: TaskPolicy | None = None
        self._batches: Iterator[SacBatch] = iter(())

    def policy_kind(self) -> PolicyKind:
        return "squashed" if self.settings.policy == "gaussian" else "deterministic"

    def imitate(self, first: TransitionsWithPast) -> None:
        super().imitate(first)
        self._teacher = copy.deepcopy(self.task_policy).requires_grad_(False)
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
        self._batches = batches(self.experience, self.task_policy, self.settings, owed)
        return super().catch_up(steps, progress)

    def update(self, progress: float) -> Diagnostics:
        settings, batch = self.settings, next(self._batches)
        lr_factor = cosine_decay(progress, settings.decay_share)
        moves_targets = self.updates % settings.target_interval == 0
        diagnostics = self.trainer.run(self._update_critics, batch, lr_factor, moves_targets)
        if self.updates % settings.actor_interval == 0 and progress >= self._head_start:
            anchor = _ANCHOR * 0.5 ** (progress / _ANCHOR_HALF_LIFE) if self._teacher else 0.0
            scale = self.experience.scale
            diagnostics |= self.trainer.run(self._update_actor, batch, lr_factor, scale, anchor)
            self.penalty.update(progress)
        return diagnostics

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.detach().exp()

    def critic_network(self, inputs: int, outputs: int) -> nn.Module | None:
        """One member of a critic, from [batch, inputs] to [batch, outputs]. None is an MLP."""
        return None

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

    def _new_critic(self, name: str, members: int, quantiles: QuantileSpec | None) -> CriticFit:
        settings, optimizer = self.settings, self.settings.optimizer
        network = self.network.model_copy(update={"layer_norm": settings.layer_norm})
        spec = CriticSpec(signal="reward", network=network, ensemble=members, quantiles=quantiles)
        critic = make_critic(self.encoder.size, self.experience.task.actions, spec)
        sizes = critic.net.first.weight.shape[2], critic.net.last.weight.shape[1]
        own = [self.critic_network(*sizes) for _ in range(members)]
        if own[0] is not None:
            critic.register_module("net", Ensemble(own))  # type: ignore[arg-type]
            optimizer = "adam"  # SOAP knows only an MLP's layers
        critic, rate = critic.to(self.trainer.device), settings.critic_learning_rate
        return CriticFit(self.trainer, name, critic, rate, settings.huber, optimizer=optimizer)

    def _update_critics(self, batch: SacBatch, lr_factor: Factor, moves_targets: bool) -> None:
        """Q(s, a) → Σ γᵏ r + γⁿ (Q'(s', a') - α log π(a'|s')), and the same for cost without α."""
        batch = self._with_next_action(batch)
        assert batch.next_log_prob is not None
        self._regress(
            self.fit, batch, batch.reward, self.temperature * batch.next_log_prob, lr_factor
        )
        if self.cost_fit:
            self._regress(self.cost_fit, batch, batch.cost, 0.0, lr_factor)
        self.trainer.train_added_networks(batch, lr_factor)
        if moves_targets:
            for fit in filter(None, (self.fit, self.cost_fit)):
                fit.follow(self.settings.polyak)

    @torch.no_grad()
    def _with_next_action(self, batch: SacBatch) -> SacBatch:
        action, log_prob = self.policy.differentiable(self.policy.forward(batch.next_features))
        return batch._replace(next_action=action, next_log_prob=log_prob[:, None])

    def _regress(
        self, fit: CriticFit, batch: SacBatch, signal: Tensor, charge: Factor, lr_factor: Factor
    ) -> None:
        assert batch.next_action is not None
        with torch.no_grad():
            values, masses = fit.target.backup(batch.next_features, batch.next_action)
            targets = signal.addcmul(batch.discount, values - charge)  # [batch, quantiles]
        fit.regress(batch.features, batch.action, targets, masses, lr_factor, self)

    def _update_actor(
        self, batch: SacBatch, lr_factor: Factor, reward_scale: Factor, anchor: Factor
    ) -> None:
        """Then it steers α to the target entropy."""
        settings, penalty, obs = self.settings, self.penalty, batch.obs
        if is_overridden_by_the_user(type(self), "actor_loss"):  # ours has no use for it
            batch = self._with_next_action(batch)
        action, log_prob = self.policy.differentiable(self.policy.forward(batch.features))
        loss = self.checked("actor_loss", self.actor_loss(batch, action, log_prob), len(obs))
        if self.cost_fit:
            cost = self.cost_fit.critic.forward(batch.features, action)
            loss = (loss + penalty.multiplier * cost) / (1 + penalty.multiplier)
        charge = penalty.checked("on_actor", penalty.on_actor(obs, action), len(obs))
        loss = loss + reward_scale * charge
        if self._teacher is not None:
            loss = loss + anchor * (action - self._teacher.act(obs)).square().sum(1)
        entropy = -log_prob.detach().mean()
        self._actor.minimise(loss.mean(), lr_factor, entropy=entropy, temperature=self.temperature)
        if settings.learn_temperature:
            self._temperature.minimise(self.log_temperature * (entropy - settings.target_entropy))
