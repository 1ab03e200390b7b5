"""Imagined episodes, with actuators that may be too strong, too weak or late."""

import torch
from torch import Tensor

from saferl_core.agent.safety import SafetyModel
from saferl_core.safety.twin.regression import ridge, std_of
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

_BEYOND_BOUNDS = 1.2  # random actions are drawn this wide and clipped, as agents favour the bounds
# The gradient that reaches a proposed action which the limit on changes cut short.
_HELD_BACK_GRADIENT = 0.2
_MOST_MOVES = 8  # imagined steps that a start is moved by; older readings hardly count
_LARGEST_GRADIENT = 1.0  # of one roll-out's loss along one action's logit


def clip_gradient(logits: Tensor) -> Tensor:
    """Along a roll-out that falls, the gradient grows as the fall does, and drowns the rest."""
    most = _LARGEST_GRADIENT / len(logits)
    logits.register_hook(lambda gradient: gradient.clamp(-most, most))
    return logits


def random_actions(twin: Twin, rows: int) -> Tensor:
    return (_BEYOND_BOUNDS * twin.codec.uniform(rows)).clamp(-1, 1)


def random_history(twin: Twin, rows: int) -> Tensor:
    drawn = [random_actions(twin, rows) for _ in range(twin.task.history)]
    return torch.cat([twin.pool.new_zeros(rows, 0), *drawn], 1)


class Rollouts:
    """`gain` is [rows, actions], and `delay` a column or one for all. The shield sees neither.

    `others` are each row's observation, for the entries that the state lacks. `oldest` is what was
    sent before the history, which a late actuator still feels.
    """

    def __init__(
        self,
        twin: Twin,
        state: Tensor,
        history: Tensor,
        gain: Tensor | None = None,
        delay: Tensor | int = 0,
        others: Tensor | None = None,
        oldest: Tensor | None = None,
    ) -> None:
        self._twin, self.state, self.others = twin, state, others
        self._size, self._depth = twin.codec.size, history.shape[1]
        self.delay = delay
        self._longest = delay if isinstance(delay, int) else int(delay.max())
        oldest = history[:, -self._size :] if oldest is None else oldest
        self._sent = torch.cat([history, *[oldest] * self._longest], 1)
        neutral = twin.codec.encode(twin.model.tensor(twin.task.actions.neutral))
        self._neutral = neutral.repeat(1 + twin.task.history)
        self.gain = None if gain is None else gain.repeat(1, 1 + twin.task.history)

    @property
    def history(self) -> Tensor:
        """The actions as they were sent."""
        return self._sent[:, : self._depth]

    def inputs(self) -> Tensor:
        return self._twin.inputs(self.state, self.history, self.others)

    def backup_state(self) -> Tensor:
        return torch.cat([self._twin.model.coordinates(self.state), self.history], 1)

    def reachable(self, proposed: Tensor) -> Tensor:
        if not self._twin.codec.limits_change:
            return proposed
        action = self._twin.codec.encoded_within_reach(proposed, self._sent[:, : self._size])
        return action.lerp(proposed - proposed.detach() + action.detach(), _HELD_BACK_GRADIENT)

    def step(self, proposed: Tensor, noise: float = 1.0) -> Tensor:
        sent = torch.cat([self.reachable(proposed), self._sent], 1)
        self._sent, felt = sent[:, : -self._size], self._arrived(sent)
        if self.gain is not None:
            felt = self._neutral.lerp(felt, self.gain).clamp(-1, 1)
        self.state, self.felt = self._twin.step(self.state, felt, noise), felt
        return self.state

    def _arrived(self, sent: Tensor) -> Tensor:
        def late_by(steps: int) -> Tensor:
            return sent[:, steps * self._size : (steps + 1) * self._size + self._depth]

        if isinstance(self.delay, int):
            return late_by(self.delay)
        arrived = late_by(0)
        for steps in range(1, self._longest + 1):
            arrived = torch.where(self.delay == steps, late_by(steps), arrived)
        return arrived


def unseen_actions(twin: Twin, state: Tensor) -> Tensor:
    """What was sent before the history, which a late actuator still feels. It may be any action,
    but for what the state shows of it, as a reading of the current does on a charger."""
    model, seen = twin.model, twin.seen
    if not twin.task.history:
        return random_actions(twin, len(state))
    probes = Rollouts(twin, model.complete(seen[:, : model.width]), seen[:, model.width :])
    for _ in range(twin.task.history):
        probes.step(random_actions(twin, len(seen)))
    reached, sent = model.coordinates(probes.state), probes.history[:, -twin.codec.size :]
    mean, std = reached.mean(0), std_of(reached)
    weights = ridge((reached - mean) / std, sent)

    def shown_by(coordinates: Tensor) -> Tensor:
        return (coordinates - mean) / std @ weights[:-1] + weights[-1]

    hidden = (sent - shown_by(reached))[torch.randint(len(seen), (len(state),))]
    return (shown_by(model.coordinates(state)) + hidden).clamp(-1, 1)


def random_delays(state: Tensor, settings: TwinSettings) -> Tensor | int:
    if not settings.delay:
        return 0
    return torch.randint(settings.delay + 1, (len(state), 1), device=state.device)


def random_gain_errors(twin: Twin, rows: int, settings: TwinSettings) -> Tensor:
    """[rows, actions]. In half of the rows all actuators are off, as with a flat battery. In the
    others one is, as with a chipped rotor."""
    errors = twin.model.tensor(settings.gain_errors(size := twin.codec.size)).expand(rows, -1)
    if not errors.any():
        return errors
    faulty = torch.randint(2 * size, (rows, 1), device=errors.device)
    return errors * ((faulty >= size) | (faulty == torch.arange(size, device=errors.device)))


def varied_rollouts(
    twin: Twin, state: Tensor, history: Tensor, settings: TwinSettings, others: Tensor | None = None
) -> Rollouts:
    """Each with its own actuators: weak, true or strong, and on time or late."""
    sign = torch.randint(-1, 2, (len(state), 1), device=state.device)
    gain = 1 + sign * random_gain_errors(twin, len(state), settings)
    return Rollouts(twin, state, history, gain, random_delays(state, settings), others)


@torch.no_grad()
def draw_starts(twin: Twin, safety: SafetyModel, count: int) -> tuple[Tensor, Tensor]:
    """States around the edge of what is recoverable, each with a history that it could have."""
    state, history = twin.pushed_survivors(count := twin.whole_members(count))
    if twin.codec.limits_change and not twin.task.window:
        return state, history
    if not twin.task.window:  # on an unstable plant, few random histories leave any hope
        is_random = torch.rand_like(history[:, :1]) < 0.5
        return state, torch.where(is_random, random_history(twin, count), history)
    # A pushed window may be one that cannot happen. The model's own steps replace it.
    rollouts = Rollouts(twin, state, history)
    strength = torch.rand_like(state[:, :1]).square()
    for _ in range(min(twin.task.window, _MOST_MOVES)):
        rollouts.step(safety.recover(rollouts.inputs()).lerp(random_actions(twin, count), strength))
    return rollouts.state, rollouts.history
