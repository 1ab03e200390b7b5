"""A shield changes acting: it replaces an action whose risk is over the threshold."""

from typing import Literal, Protocol

import torch
from torch import Tensor, nn

from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.settings import ShieldSettings
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Description

_BLEND_STOPS = 6  # each costs a pass through the critic, on a microcontroller too


class Options(Protocol):
    """What a shield may choose from. Actions are encoded, and within reach of the last one."""

    def recover(self, obs: Tensor, exploration: float = 0.0) -> Tensor: ...

    def candidates(self, obs: Tensor, noise: Tensor) -> Tensor:
        """The task policy's actions [rows, K, actions], for noise of that shape."""


class ShieldSpec(Description):
    type: Literal["recovery", "blend", "filter"]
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
        self, safety: SafetyModel, obs: Tensor, refused: Tensor, options: Options, exploring: bool
    ) -> Tensor:
        return options.recover(obs, float(exploring and self.spec.explore))


class BlendShield(_Thresholded):
    """Takes the action nearest the proposed action that the critic passes, on the line from the
    proposed action to recovery's action. If none passes, that is recovery's own."""

    learner_trains_on = "proposed"
    shares: Tensor

    def __init__(self, spec: ShieldSpec, action_size: int) -> None:
        super().__init__(spec, action_size)
        shares = torch.arange(1, _BLEND_STOPS + 1).reshape(1, -1, 1) / _BLEND_STOPS
        self.register_buffer("shares", shares, persistent=False)

    def replacement(
        self, safety: SafetyModel, obs: Tensor, refused: Tensor, options: Options, exploring: bool
    ) -> Tensor:
        proposed, way = refused.unsqueeze(1), (options.recover(obs) - refused).unsqueeze(1)
        passes = safety.risks(obs, proposed + self.shares * way) <= self.threshold
        share = torch.where(passes.unsqueeze(2), self.shares, 1.0).amin(1, keepdim=True)
        return (proposed + share * way)[:, 0]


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
        self, safety: SafetyModel, obs: Tensor, refused: Tensor, options: Options, exploring: bool
    ) -> Tensor:
        noise = self.noise.expand(obs.shape[0], -1, -1)
        drawn = options.candidates(obs, torch.randn_like(noise) if exploring else noise)
        candidates = torch.cat([refused.unsqueeze(1), drawn], 1)
        # Safe candidates tie at the threshold, and argmin takes the first of a tie.
        choice = safety.risks(obs, candidates).clamp(min=self.threshold).argmin(1)
        return candidates.gather(1, choice.reshape(-1, 1, 1).expand(-1, 1, noise.shape[2]))[:, 0]


Shield = RecoveryShield | BlendShield | FilterShield
SHIELDS: dict[str, type[Shield]] = {
    "recovery": RecoveryShield,
    "blend": BlendShield,
    "filter": FilterShield,
}
