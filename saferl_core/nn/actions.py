"""Networks see a box as ±1 and a choice as one-hot. All else uses the task's units."""

import torch
from torch import Tensor, nn

from saferl_core.common.task import Actions


def one_hot(index: Tensor, choices: int) -> Tensor:
    return (index == torch.arange(choices, device=index.device)).float()


class ActionCodec(nn.Module):
    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor
    reach: Tensor  # of one step, in the task's units

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.choices, self.size = actions.choices, actions.choices or actions.size
        self._whole, self.limits_change = actions.whole, bool(actions.max_change)
        self.register_buffer("reach", torch.tensor(actions.reach), persistent=False)
        low, high = torch.tensor(actions.low), torch.tensor(actions.high)
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("high", high, persistent=False)
        self.register_buffer("centre", (high + low) / 2, persistent=False)
        self.register_buffer("radius", ((high - low) / 2).clamp(min=1e-30), persistent=False)

    def encode(self, action: Tensor) -> Tensor:
        if self.choices:
            return one_hot((action - self.low).round(), self.choices)
        return (action - self.centre) / self.radius

    def decode(self, encoded: Tensor) -> Tensor:
        if self.choices:
            return encoded.argmax(1, keepdim=True) + self.low
        return self.executable(self.centre + self.radius * encoded)

    def executable(self, action: Tensor) -> Tensor:
        action = torch.clamp(action, self.low, self.high)
        return action.round() if self._whole or self.choices else action

    def within_reach(self, action: Tensor, last: Tensor) -> Tensor:
        """Both in the task's units. The bounds have the last word."""
        return self.executable(torch.clamp(action, last - self.reach, last + self.reach))

    def encoded_within_reach(self, action: Tensor, last: Tensor) -> Tensor:
        reach = self.reach / self.radius
        return torch.clamp(action, last - reach, last + reach).clamp(-1, 1)

    def native(self, action: Tensor) -> Tensor:
        """A choice is one integer a row."""
        return action[:, 0].long() if self.choices else action

    def as_executed(self, encoded: Tensor) -> Tensor:
        return self.encode(self.decode(encoded)) if self._whole else encoded

    def uniform(self, rows: int) -> Tensor:
        """Random encoded actions."""
        device = self.low.device
        if self.choices:
            return one_hot(torch.randint(self.choices, (rows, 1), device=device), self.choices)
        return 2 * torch.rand(rows, self.size, device=device) - 1
