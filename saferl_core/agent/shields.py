"""A shield changes acting: it replaces an action whose risk is over the threshold."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.settings import ShieldSettings
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Description

# Raw observations [B, O] and noise [B, K, A] to the task policy's actions [B, K, A].
Proposer = Callable[[Tensor, Tensor], Tensor]


class ShieldSpec(Description):
    type: Literal["recovery", "filter"]
    threshold: float
    candidates: int = 100
    explore: bool = False

    @classmethod
    def of(cls, settings: ShieldSettings) -> "ShieldSpec | None":
        if settings.type == "none":
            return None
        return cls(**{name: getattr(settings, name) for name in cls.model_fields})


class _Thresholded(nn.Module):
    """The threshold lives in the spec, so a changed one is saved."""

    resumable = ("threshold",)

    def __init__(self, spec: ShieldSpec, action_size: int) -> None:
        super().__init__()
        self.spec = spec

    @property
    def threshold(self) -> float:
        return self.spec.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise SaferlError(f"threshold must lie between 0 and 1, and {value} does not.")
        self.spec = self.spec.model_copy(update={"threshold": float(value)})


class RecoveryShield(_Thresholded):
    """Hands over to the recovery policy. To the learner, it is part of the environment."""

    learner_trains_on = "proposed"

    def replacement(
        self, safety: SafetyModel, obs: Tensor, refused: Tensor, propose: Proposer, exploring: bool
    ) -> Tensor:
        return safety.recover(obs, float(exploring and self.spec.explore))


class FilterShield(_Thresholded):
    """Takes the first safe one of the policy's draws, or else the least risky.

    The draws are independent, so the first safe one is a uniform pick among the safe ones. The
    refused proposal counts as the first draw. Outside training the noise is fixed, so that
    decisions repeat.
    """

    learner_trains_on = "action"
    noise: Tensor

    def __init__(self, spec: ShieldSpec, action_size: int) -> None:
        super().__init__(spec, action_size)
        source = torch.Generator().manual_seed(0)
        self.register_buffer(
            "noise", torch.randn(spec.candidates - 1, action_size, generator=source)
        )

    def replacement(
        self, safety: SafetyModel, obs: Tensor, refused: Tensor, propose: Proposer, exploring: bool
    ) -> Tensor:
        noise = self.noise.expand(obs.shape[0], -1, -1)
        drawn = propose(obs, torch.randn_like(noise) if exploring else noise)
        candidates, count = torch.cat([refused.unsqueeze(1), drawn], 1), self.spec.candidates
        features = safety.encoder.forward(obs).unsqueeze(1).expand(-1, count, -1)
        risks = safety.critic.forward(features.flatten(0, 1), candidates.flatten(0, 1))
        # Safe candidates tie at the threshold, and argmin takes the first of a tie.
        choice = risks.reshape(-1, count).clamp(min=self.threshold).argmin(1)
        return candidates.gather(1, choice.reshape(-1, 1, 1).expand(-1, 1, noise.shape[2]))[:, 0]


Shield = RecoveryShield | FilterShield
SHIELDS: dict[str, type[Shield]] = {"recovery": RecoveryShield, "filter": FilterShield}
