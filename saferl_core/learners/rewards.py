"""Rewards of any scale and sign, brought to those that the learners' settings suit."""

import numpy as np
from torch import Tensor

from saferl_core.datasets.transitions import TransitionsWithPast

_RARE = 0.01  # of rewards at each end, which do not count towards their span
_BELOW_THE_WORST = 0.1  # spans a step: more than the shield's and a change's usual costs


class RewardScale:
    """r' = (r - usual) / span. `usual` is the first data's mean, and the span that of all so far.

    An ending is paid as the steps that it cuts off. After a violation those have less than the
    lowest reward, so that a violation never pays, and after any other ending they have none.
    """

    resumable = ("low", "high")

    def __init__(self, first: TransitionsWithPast, discount: float) -> None:
        self._usual, self._future = float(first.reward.mean(dtype=float)), discount / (1 - discount)
        self.low = self.high = self._usual
        self.widen(first.reward)

    @property
    def span(self) -> float:
        return (self.high - self.low) or abs(self._usual) or 1.0

    def widen(self, rewards: np.ndarray) -> None:
        low, high = np.quantile(rewards, [_RARE, 1 - _RARE]).tolist()
        self.low, self.high = min(self.low, low), max(self.high, high)

    def scaled(self, reward: Tensor, terminated: Tensor, violated: Tensor) -> Tensor:
        after = violated * (self.low - _BELOW_THE_WORST * self.span) - self._usual
        return (reward - self._usual + terminated * self._future * after) / self.span
