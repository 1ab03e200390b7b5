"""A penalty changes learning. All amounts are in the task's own reward, before any scaling."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from saferl_core.common.errors import SaferlError
from saferl_core.common.user_code import load_object
from saferl_core.learners.settings import PenaltySettings
from saferl_core.nn.batches import Batch

Risk = Callable[[Tensor, Tensor], Tensor]  # raw observations and encoded actions to risk


class Penalty:
    """No penalty. Subclasses override what they charge for."""

    resumable: tuple[str, ...] = ("multiplier",)

    def __init__(self, settings: PenaltySettings, risk: Risk) -> None:
        self.settings, self.risk = settings, risk
        self.multiplier = settings.multiplier

    def on_reward(self, steps: Batch) -> Tensor | float:
        """What to take off the reward of each stored step."""
        return 0.0

    def on_actor(self, obs: Tensor, action: Tensor) -> Tensor | float:
        """What to add to the actor's loss in each row. Gradients flow through `action`."""
        return 0.0

    def update(self, progress: float) -> None:
        """Called after each policy update, with the share of the run that is over."""


class RewardPenalty(Penalty):
    """r - λ violation."""

    def on_reward(self, steps: Batch) -> Tensor:
        return self.multiplier * steps.violated


class _DualAscent(Penalty):
    """λ ← max(0, λ + rate (mean risk - threshold)), on the risk that was last charged for."""

    def __init__(self, settings: PenaltySettings, risk: Risk) -> None:
        super().__init__(settings, risk)
        self._mean_risk = settings.threshold

    def _charge(self, obs: Tensor, action: Tensor) -> Tensor:
        risk = self.risk(obs, action)
        self._mean_risk = risk.mean().item()
        return self.multiplier * risk

    def update(self, progress: float) -> None:
        excess = self._mean_risk - self.settings.threshold
        self.multiplier = max(0.0, self.multiplier + self.settings.learning_rate * excess)


class Lagrangian(_DualAscent):
    """Actor loss + ν (risk - threshold). The threshold is a constant, so only ν feels it."""

    def on_actor(self, obs: Tensor, action: Tensor) -> Tensor:
        return self._charge(obs, action)


class Decaying(Penalty):
    """RSPO: the Lagrangian's term, with ν falling linearly to 0 over the run."""

    def on_actor(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.multiplier * self.risk(obs, action)

    def update(self, progress: float) -> None:
        self.multiplier = self.settings.multiplier * (1 - progress)


class Rcpo(_DualAscent):
    """Critic target - λ risk, at every step of an n-step return."""

    @torch.no_grad()
    def on_reward(self, steps: Batch) -> Tensor:
        return self._charge(steps.obs, steps.action)


PENALTIES: dict[str, type[Penalty]] = {
    "none": Penalty,
    "reward": RewardPenalty,
    "lagrangian": Lagrangian,
    "decaying": Decaying,
    "rcpo": Rcpo,
}


def make_penalty(settings: PenaltySettings, risk: Risk) -> Penalty:
    if settings.type in PENALTIES:
        return PENALTIES[settings.type](settings, risk)
    kind = load_object(settings.type, Path(settings.source), "penalty")
    if not (isinstance(kind, type) and issubclass(kind, Penalty)):
        raise SaferlError(f"penalty.type {settings.type} must subclass saferl_core.api.Penalty.")
    return kind(settings, risk)
