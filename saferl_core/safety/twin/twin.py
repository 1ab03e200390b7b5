"""What recovery and the critic need of an imagined world.

A margin is 0 at an edge, and about 1 far from it. The edge of the twin's own knowledge is one of
them, so ignorance counts as danger, and the safe region grows with each refit.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Description, Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.actions import ActionCodec
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.safety.twin.dynamics import Dynamics, unexplained

_POOL, _SEEN, _REAL_SHARE, _PUSH = 4096, 2048, 0.1, 0.4
_MIN_ROWS = 30
_POOR_FIT = 0.7  # of an output's spread
_POOR_MARGIN = 0.1  # of a unit of margin, in one step
_LEAST_DITHER = 0.005  # half-ranges


class TwinSpec(Description):
    task: Task
    members: int
    entries: tuple[int, ...]  # of the observation: those that the twin predicts
    scales: tuple[float, ...] = ()  # one unit of each limit's margin


class Twin(nn.Module, ABC):
    """A state is one row. It begins with the observation's `entries`."""

    seen: Tensor  # some real states
    pool: Tensor  # states that recovery has survived
    unit: Tensor  # of each entry, by which starts are pushed
    base: Tensor  # an observation, with zeros for the entries that are predicted
    placing: Tensor
    dither: Tensor  # how much each action varied, beyond what the state explains

    def __init__(self, spec: TwinSpec, more_outputs: list[str], keeps_slope: bool) -> None:
        super().__init__()
        task, self.spec, self.size = spec.task, spec, len(spec.entries)
        self.outputs = [task.entry_names[entry] for entry in spec.entries] + more_outputs
        self.codec = ActionCodec(task.actions)
        self.dynamics = Dynamics(
            self.size + (1 + task.history) * self.codec.size,
            len(self.outputs),
            spec.members,
            keeps_slope,
        )
        shapes = {"seen": (_SEEN, self.size), "pool": (_POOL, self.size), "unit": (self.size,)}
        for name, shape in (
            shapes | {"base": (task.obs_size,), "dither": (self.codec.size,)}
        ).items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("placing", torch.eye(task.obs_size)[list(spec.entries)], False)

    @abstractmethod
    def features(self) -> EncoderSpec:
        """What a shield may read, which is the same in a real state and an imagined one."""

    @abstractmethod
    def step(self, state: Tensor, actions: Tensor) -> Tensor:
        """`actions` are encoded: this step's, and then those of the task's history."""

    @abstractmethod
    def clearances(self, state: Tensor) -> Tensor:
        """Margins [rows, edges] to the limits, of states that `step` gave."""

    @abstractmethod
    def trust(self, state: Tensor) -> Tensor:
        """Margins to the edges of its own knowledge."""

    @abstractmethod
    def unrest(self, state: Tensor) -> Tensor:
        """0 at rest. Recovery that ends there stays safe beyond the horizon."""

    @abstractmethod
    def _complete(self, entries: Tensor) -> Tensor:
        """Whole states."""

    @abstractmethod
    def _targets(self, steps: Transitions, before: Tensor, after: Tensor) -> Tensor:
        """What the dynamics must predict for each step."""

    @abstractmethod
    def _bound(self, entries: Tensor, bends: Tensor, reach: float) -> None:
        """Set `unit` and the trusted region. A `reach` of 1 is the usual way beyond the data."""

    @abstractmethod
    def _margin_error(self) -> float:
        """The worst held-out error of one step, in units of margin."""

    def margins(self, state: Tensor) -> Tensor:
        return torch.cat([self.clearances(state), self.trust(state)], 1)

    def observe(self, state: Tensor) -> Tensor:
        return torch.addmm(self.base, state[:, : self.size], self.placing)

    def starts(self, count: int) -> Tensor:
        """Survivors, pushed about, so that the pool creeps out to the recoverable set's edge."""
        pushed = self.pool[torch.randint(_POOL, (count,))]
        pushed += (
            _PUSH * self.unit * torch.rand_like(pushed[:, :1]) * (2 * torch.rand_like(pushed) - 1)
        )
        real = torch.rand_like(pushed[:, :1]) < _REAL_SHARE
        return self._complete(torch.where(real, self.seen[torch.randint(_SEEN, (count,))], pushed))

    def remember(self, survivors: Tensor) -> None:
        self.pool[torch.randperm(_POOL)[: len(survivors)]] = survivors[:_POOL, : self.size]

    def fit(self, steps: Transitions, updates: int, widen: bool = True) -> None:
        """`steps` hold their history."""
        task = self.spec.task
        steps = steps[steps.step >= task.history]  # what came before an episode is unknown
        if len(steps) < max(_MIN_ROWS, 3 * (self.size + self.codec.size)):
            raise SaferlError(
                f"{len(steps)} steps are too few to fit a twin of {self.size} entries. "
                "Make the episodes longer, or give more in sample.files."
            )
        before, after, inputs = self._inputs(steps)
        action = inputs[:, self.size : self.size + self.codec.size]
        self.dynamics.fit(inputs, self._targets(steps, before, after), updates)
        self.dither[:] = unexplained(before, action)
        usual = self.tensor(steps.obs[-_SEEN:, : task.obs_size]).median(0).values
        self.base[:] = usual * (1 - self.placing.sum(0))
        self.seen[:] = before[torch.randint(len(before), (_SEEN,))]
        if not self.unit.any():  # it is the first fit
            self.pool[:] = before[torch.randint(len(before), (_POOL,))]
        self.pool[:_SEEN] = self.seen
        if widen or self.doubts():
            bends = self.dynamics.bend_along(inputs[:: 1 + len(inputs) // _SEEN])[: self.size]
            self._bound(torch.cat([before, after]), bends, reach=0.25 if self.doubts() else 1.0)

    def doubts(self) -> list[str]:
        """Why the twin is too poor to trust, if it is."""
        best, worst_step = self.dynamics.relative_error.min().item(), self._margin_error()
        names, still = self.spec.task.action_labels, self.dither < _LEAST_DITHER
        checks = {
            f"even its best output misses by {best:.0%} of the spread": best > _POOR_FIT,
            f"one step misses by {worst_step:.0%} of a limit's scale": worst_step > _POOR_MARGIN,
            f"the action {names[int(self.dither.argmin())]} only ever followed the state, so its "
            "effect is unknown. Record again with a random dither of about 5% of its range, held "
            "for three steps": bool(still.any()),
        }
        return [reason for reason, holds in checks.items() if holds]

    def errors(self) -> dict[str, float]:
        """Of each output on held-out steps, as a share of its spread."""
        return dict(zip(self.outputs, self.dynamics.relative_error.tolist(), strict=True))

    @torch.no_grad()
    def errors_on(self, steps: Transitions) -> dict[str, float]:
        """The same, on other steps. A member's error, as each roll-out has one member."""
        steps = steps[steps.step >= self.spec.task.history]
        before, after, inputs = self._inputs(steps)
        guesses = self.dynamics.forward(inputs.repeat(self.spec.members, 1), noise=0)
        misses = guesses - self._targets(steps, before, after).repeat(self.spec.members, 1)
        shares = misses.square().mean(0).sqrt() / self.dynamics.scale[0]
        return dict(zip(self.outputs, shares.tolist(), strict=True))

    def actions_of(self, steps: Transitions) -> Tensor:
        """Each step's action and its history, encoded."""
        sent = self.tensor(np.hstack([steps.action, steps.obs[:, self.spec.task.obs_size :]]))
        return self.codec.encode(sent.unflatten(1, (-1, self.codec.size))).flatten(1)

    def _inputs(self, steps: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """The entries before and after each step, and all that the dynamics read."""
        columns = list(self.spec.entries)
        before, after = (self.tensor(obs[:, columns]) for obs in (steps.obs, steps.next_obs))
        return before, after, torch.cat([before, self.actions_of(steps)], 1)

    def tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.base.device)
