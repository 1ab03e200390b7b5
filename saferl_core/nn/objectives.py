"""The few objectives that every learner is made of."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.common.errors import SaferlError
from saferl_core.common.plugin import is_overridden_by_the_user
from saferl_core.maths.losses import fraction_loss, quantile_loss
from saferl_core.nn.critics import Critic, QuantileCritic
from saferl_core.nn.optimizers import Factor
from saferl_core.nn.policies import Policy
from saferl_core.nn.trainer import Trainer, follow, target_of


class CriticFit:
    """A critic of any family, regressed on targets, and the slow copy that targets come from."""

    resumable = ("critic", "target")

    def __init__(
        self,
        trainer: Trainer,
        name: str,
        critic: Critic,
        learning_rate: float,
        huber: float = 1.0,
        leak: float = 0.0,
        optimizer: str = "adam",
    ) -> None:
        """A `leak` keeps a gradient alive where a scalar critic's sigmoid has saturated."""
        self._huber, self._leak = huber, leak
        self.critic, self.target = critic, target_of(critic)
        self._optimizer = trainer.optimizer(name, critic.parameters(), learning_rate, optimizer)

    def regress(
        self,
        features: Tensor,
        action: Tensor,
        targets: Tensor,
        masses: Tensor,
        lr_factor: Factor = 1.0,
        owner: Any = None,
    ) -> None:
        """Towards `targets` [batch, K], a distribution with these `masses`. The `critic_loss` of
        any `owner` takes the place of the squared error."""
        is_its_own = owner is not None and is_overridden_by_the_user(type(owner), "critic_loss")
        critic, embedding = self.critic, self.critic.embed(features, action)
        if not isinstance(critic, QuantileCritic):
            estimate = critic.squash(embedding)
            if self._leak:
                estimate = estimate + self._leak * (embedding - embedding.detach())
            if owner is None:
                loss = functional.mse_loss(estimate, targets.expand_as(estimate))
            else:
                pair = estimate[..., 0], targets.expand_as(estimate)[..., 0]
                loss = owner.checked(
                    "critic_loss", owner.critic_loss(*pair), 0, tuple(pair[0].shape)
                )
            self._optimizer.minimise(loss.mean(), lr_factor)
            return
        if is_its_own:
            raise SaferlError(
                f"{type(owner).__name__}.critic_loss is for scalar critics, and this one is iqn. "
                "Use dqn."
            )
        values, fractions, edges = critic.atoms(embedding, learning=True)
        loss = quantile_loss(values, fractions, targets, masses, self._huber)
        if edges.requires_grad:  # learned fractions; this term reaches their network alone
            with torch.no_grad():
                at_edges = critic.read(embedding, edges[..., 1:-1])
            moving = fraction_loss(edges, at_edges, values)
            loss = loss + moving - moving.detach()
        self._optimizer.minimise(loss, lr_factor)

    def follow(self, polyak: float) -> None:
        follow(self.target, self.critic, polyak)


def cloning_loss(policy: Policy, features: Tensor, action: Tensor, weights: Tensor) -> Tensor:
    """-E[w log π(a|s)]."""
    return -(weights * policy.log_prob(policy.forward(features, with_noise=True), action)).mean()
