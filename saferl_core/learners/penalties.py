"""A penalty changes learning. What it charges is in the task's own reward, before any scaling."""

from collections.abc import Callable
from statistics import fmean
from typing import ClassVar

import torch
from torch import Tensor

from saferl_core.common.errors import SaferlError
from saferl_core.common.plugin import Plugin
from saferl_core.learners.settings import PenaltySettings
from saferl_core.nn.batches import Batch

Risk = Callable[[Tensor, Tensor], Tensor]  # raw observations and encoded actions to risk
_KEPT_EPISODES = 1000  # enough for a quantile far in the tail
_LARGEST_EXCESS = 3.0  # or an aimless beginner would wind the sum up for the rest of the run


class Penalty(Plugin):
    """Subclasses override what they charge for."""

    needs_critic: ClassVar[bool | None] = None
    resumable: tuple[str, ...] = ("multiplier", "episode_costs")

    def __init__(self, settings: PenaltySettings, risk: Risk) -> None:
        self.settings, self.risk = settings, risk
        self.multiplier = settings.multiplier
        self.episode_costs: list[float] = []  # of the latest episodes, oldest first

    def on_episodes(self, costs: list[float]) -> None:
        """Called with the cost of each episode that has just ended."""
        self.episode_costs = (self.episode_costs + costs)[-_KEPT_EPISODES:]

    def on_reward(self, steps: Batch) -> Tensor | float:
        """What to take off the reward of each stored step."""
        return 0.0

    def on_actor(self, obs: Tensor, action: Tensor) -> Tensor | float:
        """What to add to the actor's loss in each row. Gradients flow through `action`."""
        return 0.0

    def update(self, progress: float) -> None:
        """Called after each policy update, with the share of the run that is over."""


class NoPenalty(Penalty):
    needs_critic = False


class RewardPenalty(NoPenalty):
    """r - λ violation."""

    def on_reward(self, steps: Batch) -> Tensor:
        return self.multiplier * steps.violated


class _DualAscent(Penalty):
    """λ ← max(0, λ + rate (mean risk - threshold)), on the risk that was last charged for."""

    needs_critic = True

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

    kind = "lagrangian"

    def on_actor(self, obs: Tensor, action: Tensor) -> Tensor:
        return self._charge(obs, action)


class Decaying(Penalty):
    """RSPO: the Lagrangian's term, with ν falling linearly to 0 over the run."""

    kind, needs_critic = "decaying", True

    def on_actor(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.multiplier * self.risk(obs, action)

    def update(self, progress: float) -> None:
        self.multiplier = self.settings.multiplier * (1 - progress)


class Rcpo(_DualAscent):
    """Critic target - λ risk, at every step of an n-step return."""

    kind = "rcpo"

    @torch.no_grad()
    def on_reward(self, steps: Batch) -> Tensor:
        return self._charge(steps.obs, steps.action)


class CostLimit(Penalty):
    """λ = max(0, Kp e + Ki Σe + Kd (rise in e)), where e is the share by which an episode's cost
    exceeds the limit (Stooke et al., 2020). With Ki alone it is dual ascent.

    The learner weighs its own critic of cost by λ. Time is counted in hundredths of the run, so the
    gains suit any budget and any length of episode.
    """

    kind, needs_critic = "cost_limit", False
    resumable = (*Penalty.resumable, "costs", "_sum", "_error", "_progress")

    def __init__(self, settings: PenaltySettings, risk: Risk) -> None:
        super().__init__(settings, risk)
        self.costs: list[float] = []  # of the episodes that have ended since it last moved
        self._sum, self._progress = settings.multiplier, 0.0
        self._error: float | None = None

    def on_episodes(self, costs: list[float]) -> None:
        super().on_episodes(costs)
        self.costs += costs

    def measure(self, costs: list[float]) -> float:
        """What is steered to the limit. `costs` are of the episodes since it last moved."""
        return fmean(costs)

    def update(self, progress: float) -> None:
        elapsed, settings = 100 * (progress - self._progress), self.settings
        # Capping a mean of too few episodes would cut off the rare costs, and steer too high.
        too_few = len(self.costs) * settings.cost_limit < 1
        too_costly = sum(self.costs) > _LARGEST_EXCESS + 1  # whatever the missing ones hold
        if elapsed < 1 or (too_few and not too_costly):
            return
        measured = self.checked("measure", float(self.measure(self.costs)), 1)
        error = min(measured / settings.cost_limit - 1, _LARGEST_EXCESS)
        rise = 0.0 if self._error is None else max(0.0, error - self._error) / elapsed
        proportional, integral, derivative = settings.gains
        self._sum = max(0.0, self._sum + integral * error * elapsed)
        self.multiplier = max(0.0, proportional * error + self._sum + derivative * rise)
        self.costs, self._error, self._progress = [], error, progress


def refuse_an_actor_term(penalty: Penalty, learner: str) -> None:
    if type(penalty).on_actor is not Penalty.on_actor:
        raise SaferlError(
            f"{learner} has no actor loss that follows a critic, so the penalty's on_actor would "
            "do nothing. Use on_reward, or online.learner sac."
        )
