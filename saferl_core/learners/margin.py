"""A penalty on nearing a limit. A cost teaches only by being paid, and a margin before that."""

import math
from statistics import fmean

from torch import Tensor

from saferl_core.learners.penalties import CostErrors, Penalty, Risk
from saferl_core.learners.settings import COST_OF_A_BRUSH, PenaltySettings
from saferl_core.nn.batches import Batch

_GAIN = 0.05  # of the weight's logarithm in a hundredth of the run, at twice the cost aimed at
_LONGEST_INTERVAL = 10.0  # hundredths of the run that one error may stand for
# An agent that is charged heavily before it can earn anything hides. So the weight stays at 1 for
# the first fifth of the run, and may then grow fivefold in each half of it.
_GRACE = 0.2
_GROWTH = 2 * math.log(5)
_LEAST_WEIGHT = 0.2
_NARROWING = 0.6  # of the run, in which it may fall to that; a beginner is far from any limit


class Margin(Penalty):
    """r - λ (violation + slope max(0, safety margin - margin)).

    One weight w follows the episodes' cost. Above 1 it multiplies λ. Below 1 it narrows the safety
    margin instead, which spends the cost that the limit allows.
    """

    kind, needs_critic, needs_margins = "margin", False, True
    resumable = (*Penalty.resumable, "_errors", "_log_weight")

    def __init__(self, settings: PenaltySettings, risk: Risk) -> None:
        super().__init__(settings, risk)
        self._errors, self._log_weight = CostErrors(settings.target_cost), 0.0

    @property
    def steers_to_the_limit(self) -> bool:
        return True

    def steer_by(self, costs: list[float]) -> None:
        self._errors.costs += costs

    def on_reward(self, steps: Batch) -> Tensor:
        safety_margin = self.settings.safety_margin * math.exp(min(self._log_weight, 0.0))
        nearness = (safety_margin - steps.margin).relu()
        return self.multiplier * (steps.violated + self.settings.slope * nearness)

    def update(self, progress: float) -> None:
        if (found := self._errors.take(progress, fmean)) is None:
            return
        # Under a small limit, a lower cap would cut off ordinary costs, and steer too high.
        largest_error = max(1.0, COST_OF_A_BRUSH / self.settings.target_cost)
        error, elapsed = min(found[0], largest_error), min(found[1], _LONGEST_INTERVAL)
        highest = _GROWTH * max(0.0, progress - _GRACE)
        lowest = math.log(_LEAST_WEIGHT) * min(1.0, progress / _NARROWING)
        if self.settings.cost_limit < 1:  # a share of episodes, which leaves nothing to spend
            lowest = 0.0
        self._log_weight = min(max(self._log_weight + _GAIN * error * elapsed, lowest), highest)
        self.multiplier = self.settings.multiplier * math.exp(max(self._log_weight, 0.0))
        self.note(margin_weight=math.exp(self._log_weight))
