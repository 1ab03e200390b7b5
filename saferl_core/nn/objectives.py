"""The few objectives that every learner is made of."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.common.errors import SaferlError
from saferl_core.common.plugin import is_overridden_by_the_user
from saferl_core.maths.losses import fraction_loss, quantile_loss
from saferl_core.nn.critics import Critic, QuantileCritic
from saferl_core.nn.descent import Descent, Diagnostics
from saferl_core.nn.policies import Policy


class CriticFit:
    """A critic of any family, regressed on targets, and the slow copy that targets come from."""

    resumable = ("critic", "target", "_descent")

    def __init__(
        self,
        name: str,
        critic: Critic,
        learning_rate: float,
        huber: float = 1.0,
        leak: float = 0.0,
        optimizer: str = "adam",
    ) -> None:
        """A `leak` keeps a gradient alive where a scalar critic's sigmoid has saturated."""
        self._huber, self._leak = huber, leak
        self.critic, self.target = critic, copy.deepcopy(critic).requires_grad_(False)
        self._descent = Descent(name, critic.parameters(), learning_rate, optimizer)
        self._weights: list[Tensor] = list(critic.parameters())
        self._slow: list[Tensor] = list(self.target.parameters())

    def regress(
        self,
        features: Tensor,
        action: Tensor,
        targets: Tensor,
        masses: Tensor,
        pace: float = 1.0,
        owner: Any = None,
    ) -> Diagnostics:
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
            return self._descent.minimise(loss.mean(), pace)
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
        return self._descent.minimise(loss, pace)

    @torch.no_grad()
    def follow(self, polyak: float) -> None:
        for slow, weights in zip(self._slow, self._weights, strict=True):
            slow.lerp_(weights, polyak)


def cloning_loss(policy: Policy, features: Tensor, action: Tensor, weights: Tensor) -> Tensor:
    """-E[w log π(a|s)]."""
    return -(weights * policy.log_prob(policy.forward(features, with_noise=True), action)).mean()
