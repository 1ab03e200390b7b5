"""Learning the safety critic and the recovery policy."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.safety import SafetyModel
from saferl_core.common.plugin import Plugin
from saferl_core.common.task import Task
from saferl_core.datasets.margins import nearness
from saferl_core.maths.losses import cloning_weights, expectile_loss
from saferl_core.maths.returns import lasting_risk_target, risk_target
from saferl_core.nn.batches import Batch
from saferl_core.nn.compute import Compute
from saferl_core.nn.objectives import CriticFit, cloning_loss
from saferl_core.nn.optimizers import Diagnostics, Factor
from saferl_core.nn.trainer import Trainer
from saferl_core.safety.settings import CriticSettings, RecoverySettings

Behaviour = Callable[[Tensor], Tensor]  # raw observations to encoded actions
_SATURATION_COST = 1e-3  # keeps the recovery policy off tanh's flat ends, where gradients vanish
_MAX_WEIGHT = 100.0  # of a cloned row, as in IQL, or a few rows would be all that counts


class SafetyCritic(Plugin):
    """Q(s, a) = c + (1 - c) γ risk(s'), on executed actions. The backup decides risk(s'):
    V(s') in-sample, or else Q(s', a') with a' from the task, recovery or shielded policy."""

    kind = "crashes"
    fixed = ("model", "trainer")
    resumable: tuple[str, ...] = ("model", "_fit", "trainer")

    def __init__(
        self,
        model: SafetyModel,
        critic: CriticSettings,
        recovery: RecoverySettings | None,
        task_policy: Behaviour,
        shielded_policy: Behaviour,
        task: Task,
        compute: Compute,
        updates_in_all: int,
        leak: float = 0.0,
    ) -> None:
        self.model, self.settings, self._recovery_settings = model, critic, recovery
        self._next_action = {
            "insample": None,
            "task": task_policy,
            "recovery": model.recover,
            "shielded": shielded_policy,
        }[critic.backup]
        self._target = lasting_risk_target if task.episodes_go_on else risk_target
        self._nearness = partial(nearness, task, berth=critic.berth)
        self._keeps_a_safety_margin = bool(critic.berth and task.obstacles)
        self.trainer = Trainer(compute, critic.width, updates_in_all, [self], is_of_risk=True)
        rate = critic.learning_rate
        self._fit = CriticFit(self.trainer, "safety_critic", model.critic, rate, critic.huber, leak)
        self._value = self._recovery = None
        if model.value is not None:
            self._value = self.trainer.optimizer("safety_value", model.value.parameters(), rate)
        if model.recovery is not None:
            self._recovery = self.trainer.optimizer("recovery", model.recovery.parameters(), rate)

    def critic_loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        """Of scalar critics. Both are risks [members, rows]."""
        return functional.mse_loss(estimates, targets)

    def value_loss(self, value: Tensor, risk: Tensor) -> Tensor:
        """Of V(s) against the target critic's risk of the data's action. Both are [rows]."""
        return expectile_loss(value, risk, self.settings.expectile)

    def recovery_loss(self, risk: Tensor, output: Tensor) -> Tensor:
        """Of its own action's risk [rows]. Risks differ by too little to outweigh an entropy."""
        return risk.mean() + _SATURATION_COST * output.square().mean()

    def update_critic(self, batch: Batch, lr_factor: float = 1.0) -> Diagnostics:
        near = batch.derived("next_obs", self._nearness) if self._keeps_a_safety_margin else None
        return self.trainer.run(self._update_critic, batch, near, lr_factor) | self.take_notes()

    def update_recovery(self, batch: Batch, lr_factor: float = 1.0) -> Diagnostics:
        if self._recovery is None:
            return {}
        return self.trainer.run(self._update_recovery, batch, lr_factor) | self.take_notes()

    def _update_critic(self, batch: Batch, near: Tensor | None, lr_factor: Factor) -> None:
        model, settings = self.model, self.settings
        features = model.encoder.forward(batch.obs)
        if self._value:
            with torch.no_grad():
                risk = self._fit.target.forward(features, batch.action)
            loss = self.checked(
                "value_loss", self.value_loss(model.least_risk(features), risk), len(risk)
            )
            self._value.minimise(loss.mean(), lr_factor)
        with torch.no_grad():
            next_risk, masses = self._next_risk(batch.next_obs)
            terminated = batch.column("terminated")
            targets = self._target(batch.violated, terminated, next_risk, settings.discount)
            if near is not None:  # a violation keeps its own target, which leads out
                floor = near * (1 - batch.violated)
                targets = targets.maximum(floor.unsqueeze(1))
        if settings.violation_noise:
            # At rest against a limit the true risk is 0, so nothing else would keep a shield from
            # it, and the critic's least error would let a driver creep over.
            blur = settings.violation_noise * torch.randn_like(features)
            features = features + blur * batch.violated.unsqueeze(1)
        self._fit.regress(features, batch.action, targets, masses, lr_factor, self)
        self._fit.follow(settings.polyak)
        self.trainer.train_added_networks(batch, lr_factor)

    def _update_recovery(self, batch: Batch, lr_factor: Factor) -> None:
        model, policy = self.model, self.model.recovery
        assert policy and self._recovery and self._recovery_settings
        features = model.encoder.forward(batch.obs)
        if self._recovery_settings.fit == "clone":
            with torch.no_grad():
                gain = model.least_risk(features) - model.critic.forward(features, batch.action)
            weights = cloning_weights(self._recovery_settings.beta * gain, _MAX_WEIGHT)
            loss = cloning_loss(policy, features, batch.action, weights)
        else:
            output = policy.forward(features)
            risk = model.critic.forward(features, policy.differentiable(output)[0])
            loss = self.checked("recovery_loss", self.recovery_loss(risk, output), len(risk)).mean()
        self._recovery.minimise(loss, lr_factor)

    def _next_risk(self, next_obs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.encoder.forward(next_obs)
        if self._next_action is not None:
            return self._fit.target.backup(features, self._next_action(next_obs))
        risk = self.model.least_risk(features).unsqueeze(1)
        return risk, torch.ones_like(risk)
