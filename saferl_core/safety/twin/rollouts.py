"""Imagined episodes, with actuators that may be too strong, too weak or late."""

import torch
from torch import Tensor

from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin


def random_actions(twin: Twin, rows: int) -> Tensor:
    return (1.2 * twin.codec.uniform(rows)).clamp(-1, 1)  # agents favour the bounds


def random_history(twin: Twin, rows: int) -> list[Tensor]:
    return [random_actions(twin, rows) for _ in range(twin.spec.task.history)]


def inputs(twin: Twin, obs: Tensor, history: list[Tensor]) -> Tensor:
    """What a shield reads. `history` is encoded, newest first."""
    sent = [twin.codec.centre.addcmul(twin.codec.radius, action) for action in history]
    return torch.cat([obs, *sent], 1) if sent else obs


class Rollouts:
    """`gain` and `delay` are for all rows, or a column. The shield sees neither."""

    def __init__(
        self,
        twin: Twin,
        state: Tensor,
        history: list[Tensor],
        gain: Tensor | float = 1.0,
        delay: Tensor | int = 0,
    ) -> None:
        self._twin, self.state, self._depth = twin, state, len(history)
        self._sent = history + history[-1:] * self._depth  # enough for the longest delay
        self._gain, self._delay = gain, delay
        neutral = twin.codec.encode(twin.tensor(twin.spec.task.actions.neutral))
        self._offset = (1 - gain) * neutral.repeat(1 + self._depth)

    def inputs(self) -> Tensor:
        return inputs(self._twin, self._twin.observe(self.state), self._sent[: self._depth])

    def step(self, action: Tensor) -> Tensor:
        sent = [action, *self._sent]
        self._sent = sent[:-1]
        self.state = self._twin.step(self.state, self._gain * self._arrived(sent) + self._offset)
        return self.state

    def _arrived(self, sent: list[Tensor]) -> Tensor:
        def late_by(steps: int) -> Tensor:
            return torch.cat(sent[steps : steps + 1 + self._depth], 1)

        if isinstance(self._delay, int):
            return late_by(self._delay)
        arrived = late_by(0)
        for steps in range(1, self._depth + 1):
            arrived = torch.where(self._delay == steps, late_by(steps), arrived)
        return arrived


def random_delays(state: Tensor, settings: TwinSettings) -> Tensor | int:
    return torch.randint(settings.delay + 1, (len(state), 1)).to(state) if settings.delay else 0


def varied_rollouts(twin: Twin, state: Tensor, settings: TwinSettings) -> Rollouts:
    """Each with its own actuators: weak, true or strong, and on time or late."""
    gain = 1 + settings.gain_error * torch.randint(-1, 2, (len(state), 1)).to(state)
    history = random_history(twin, len(state))
    return Rollouts(twin, state, history, gain, random_delays(state, settings))
