"""A penalty changes learning. What it charges is in the task's own reward, before any scaling."""

import math
from collections.abc import Callable
from statistics import fmean
from typing import ClassVar

import torch
from torch import Tensor

from saferl_core.common import updates
from saferl_core.common.errors import SaferlError
from saferl_core.common.plugin import Plugin
from saferl_core.learners.settings import PenaltySettings
from saferl_core.nn.batches import Batch

Risk = Callable[[Tensor, Tensor], Tensor]  # raw observations and encoded actions to risk
_KEPT_EPISODES = 1000  # enough for a quantile far in the tail
_LARGEST_EXCESS = 3.0  # or an aimless beginner would wind the sum up for the rest of the run
_LOG_GAIN = 0.15  # of log λ in a hundredth of the run, at twice the cost limit
_LOG_STEP = 0.5  # of log λ at once, which damps the swing that the sum alone would keep up
_LONGEST_INTERVAL = 10.0  # hundredths of the run that one error may stand for
_FARTHEST_LOG = 5.0  # of log λ from its start, beyond which reward or risk counts for nothing


class Penalty(Plugin):
    """Subclasses override what they charge for."""

    needs_critic: ClassVar[bool | None] = None
    needs_margins: ClassVar[bool] = False  # so that `steps.margin` is there
    resumable: tuple[str, ...] = ("multiplier", "episode_costs")

    def __init__(self, settings: PenaltySettings, risk: Risk) -> None:
        self.settings, self.risk = settings, risk
        self.multiplier = settings.multiplier
        self.episode_costs: list[float] = []  # of the latest episodes, oldest first

    @property
    def steers_to_the_limit(self) -> bool:
        """Whether `penalty.cost_limit` has a say in what is learned."""
        return False

    def on_episodes(self, costs: list[float]) -> None:
        """Called with the cost of each episode that has just ended."""
        self.episode_costs = (self.episode_costs + costs)[-_KEPT_EPISODES:]

    def steer_by(self, costs: list[float]) -> None:
        """Called with those of them that were played as an evaluation would play them."""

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


class CostErrors:
    """By what share the episodes' cost exceeds the limit, about once in a hundredth of the run."""

    resumable = ("costs", "_progress")

    def __init__(self, limit: float) -> None:
        self._limit, self._progress = limit, 0.0
        self.costs: list[float] = []  # of the episodes that have ended since the last error

    def take(
        self, progress: float, measure: Callable[[list[float]], float]
    ) -> tuple[float, float] | None:
        """The error and the hundredths of the run that it stands for, if one is due."""
        elapsed = 100 * (progress - self._progress)
        # Capping a mean of too few episodes would cut off the rare costs, and steer too high.
        too_few = len(self.costs) * self._limit < 1
        too_costly = sum(self.costs) > _LARGEST_EXCESS + 1  # whatever the missing ones hold
        if elapsed < 1 or (too_few and not too_costly):
            return None
        error = min(measure(self.costs) / self._limit - 1, _LARGEST_EXCESS)
        self.costs, self._progress = [], progress
        return error, elapsed


class _DualAscent(Penalty):
    """λ ← max(0, λ + rate (mean risk - threshold)), on the risk that was last charged for.

    With a cost limit in the threshold's place, log λ follows the episodes' cost by PI control.
    Its logarithm, since nobody knows how large a λ on risk a given cost calls for.
    """

    needs_critic = True
    resumable = (*Penalty.resumable, "_errors", "_integral", "_mean_risk")

    def __init__(self, settings: PenaltySettings, risk: Risk) -> None:
        super().__init__(settings, risk)
        self._mean_risk = settings.threshold or 0.0
        self._errors, self._integral = CostErrors(settings.target_cost), 0.0

    @property
    def steers_to_the_limit(self) -> bool:
        return self.settings.threshold is None

    def steer_by(self, costs: list[float]) -> None:
        if self.steers_to_the_limit:
            self._errors.costs += costs

    def _charge(self, obs: Tensor, action: Tensor) -> Tensor:
        risk = self.risk(obs, action)
        updates.read(self._keep_the_risk, {"risk": risk})
        return self.multiplier * risk

    def _keep_the_risk(self, figures: dict[str, float]) -> None:
        self._mean_risk = figures["risk"]

    def update(self, progress: float) -> None:
        settings = self.settings
        if settings.threshold is not None:
            excess = self._mean_risk - settings.threshold
            self.multiplier = max(0.0, self.multiplier + settings.learning_rate * excess)
        elif found := self._errors.take(progress, fmean):
            error, elapsed = min(found[0], 1.0), min(found[1], _LONGEST_INTERVAL)
            integral = self._integral + _LOG_GAIN * error * elapsed
            self._integral = min(max(integral, -_FARTHEST_LOG), _FARTHEST_LOG)
            self.multiplier = settings.multiplier * math.exp(self._integral + _LOG_STEP * error)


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
    resumable = (*Penalty.resumable, "_errors", "_sum", "_error", "steered_costs")

    def __init__(self, settings: PenaltySettings, risk: Risk) -> None:
        super().__init__(settings, risk)
        self._errors, self._sum = CostErrors(settings.target_cost), settings.multiplier
        self._error: float | None = None
        self.steered_costs: list[float] = []

    @property
    def steers_to_the_limit(self) -> bool:
        return True

    def steer_by(self, costs: list[float]) -> None:
        self._errors.costs += costs
        self.steered_costs = (self.steered_costs + costs)[-_KEPT_EPISODES:]

    def measure(self, costs: list[float]) -> float:
        """What is steered to the limit. `costs` are of the episodes since it last moved."""
        return fmean(costs)

    def measured(self, costs: list[float]) -> float:
        return float(self.checked("measure", float(self.measure(costs)), 1))

    def update(self, progress: float) -> None:
        if (found := self._errors.take(progress, self.measured)) is None:
            return
        error, elapsed = found
        rise = 0.0 if self._error is None else max(0.0, error - self._error) / elapsed
        proportional, integral, derivative = self.settings.gains
        self._sum = max(0.0, self._sum + integral * error * elapsed)
        self.multiplier = max(0.0, proportional * error + self._sum + derivative * rise)
        self._error = error


def refuse_an_actor_term(penalty: Penalty, learner: str) -> None:
    if type(penalty).on_actor is not Penalty.on_actor:
        raise SaferlError(
            f"{learner} has no actor loss that follows a critic, so the penalty's on_actor would "
            "do nothing. Use on_reward, or online.learner sac."
        )
