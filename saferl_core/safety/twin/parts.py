"""A twin's model, constraints and trusted region. Its fourth part is in `backups.py`.

A state is one row. It begins with the predicted entries of the observation, and then those of each
earlier reading. What follows is the model's own. A margin is 0 at an edge, and about 1 far from it.
"""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from saferl_core.common.task import Description, Task, optional
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.nn.actions import ActionCodec
from saferl_core.nn.encoders import EncoderSpec, short_way
from saferl_core.safety.twin.dynamics import Dynamics


class Wrap(Description):
    """An entry that wraps round. The state holds it within half a period of `centre`."""

    entry: int
    lowest: float  # of its readings
    centre: float
    turns: bool  # all the way round, so that it has no place of rest


class TwinSpec(Description):
    kind: str
    task: Task
    members: int
    entries: tuple[int, ...]  # of the observation: those that the state holds
    held: tuple[int, ...] = optional(())  # those of them that no step changes, such as a payload
    scales: tuple[float, ...] = ()  # one unit of each limit's margin
    wraps: tuple[Wrap, ...] = optional(())

    @property
    def free(self) -> list[int]:
        """Entries that are trusted at any value, and that recovery need not bring to rest."""
        return [*self.task.exogenous, *(wrap.entry for wrap in self.wraps if wrap.turns)]


class Model(nn.Module, ABC):
    """What a step does. Actions are encoded: this step's, and then those of the task's history."""

    can_run_away = True  # or else every state stays bounded, whatever the actions
    typical: Tensor  # an observation, for the entries that the state lacks
    placing: Tensor  # [entries, observation]: where each of the state's lies
    lacking: Tensor  # 1 for each other one
    # For each of the state's entries:
    exogenous: Tensor  # whether it is
    bound: Tensor  # 1, or 0 if it is free
    periods: Tensor
    centres: Tensor
    middles: Tensor  # of the range in which its sensor reads it
    dynamics: Dynamics
    outputs: list[str]

    def __init__(self, spec: TwinSpec) -> None:
        super().__init__()
        self.spec, self.task, self.codec = spec, spec.task, ActionCodec(spec.task.actions)
        self.size = len(spec.entries)
        self.width = (1 + spec.task.window) * self.size  # of the state's readings
        self.register_buffer("typical", torch.zeros(spec.task.obs_size))
        self.register_buffer("placing", torch.eye(spec.task.obs_size)[list(spec.entries)], False)
        self.register_buffer("lacking", 1 - self.placing.sum(0), False)
        periods = spec.task.periods
        centres = {wrap.entry: wrap.centre for wrap in spec.wraps}
        middles = {wrap.entry: wrap.lowest + periods[wrap.entry] / 2 for wrap in spec.wraps}
        for name, values in {
            "exogenous": [entry in spec.task.exogenous for entry in spec.entries],
            "bound": [float(entry not in spec.free) for entry in spec.entries],
            "periods": [periods[entry] for entry in spec.entries],
            "centres": [centres.get(entry, 0.0) for entry in spec.entries],
            "middles": [middles.get(entry, 0.0) for entry in spec.entries],
        }.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    @abstractmethod
    def features(self) -> EncoderSpec:
        """What a shield may read, which is the same in a real state and an imagined one."""

    @abstractmethod
    def step(self, state: Tensor, actions: Tensor, noise: float) -> Tensor: ...

    @abstractmethod
    def complete(self, readings: Tensor) -> Tensor:
        """Whole states, from their first `width` columns."""

    @abstractmethod
    def targets(self, steps: TransitionsWithPast) -> Tensor:
        """What the dynamics must predict for each step."""

    def fit(self, steps: TransitionsWithPast, updates: int) -> None:
        self.dynamics.fit(self.regressors(steps), self.targets(steps), updates, self.blocks(steps))
        self.typical[:] = self.tensor(steps.obs[:, self.task.layout.obs]).median(0).values

    @abstractmethod
    def limited_outputs(self) -> list[int]:
        """Those of the dynamics that a limit watches."""

    def blocks(self, steps: TransitionsWithPast) -> Tensor | None:
        """Of neighbouring steps, which a fit holds out together."""
        return None

    def observe(self, state: Tensor, others: Tensor | None = None) -> Tensor:
        """The observation. Entries that the state lacks are those of `others`, or typical."""
        rest = (self.typical if others is None else others) * self.lacking
        return torch.addmm(rest, self.near(self.middles, state[:, : self.size]), self.placing)

    def near(self, centres: Tensor | float, readings: Tensor) -> Tensor:
        """Each entry that wraps round is taken within half a period of its centre."""
        if not self.spec.wraps:
            return readings
        offsets = readings.unflatten(1, (-1, self.size)) - centres
        return (centres + short_way(offsets, self.periods)).flatten(1)

    def coordinates(self, state: Tensor) -> Tensor:
        """The entries, and each change from one reading to the next."""
        if not self.task.window:
            return state[:, : self.size]
        changes = state[:, : self.width - self.size] - state[:, self.size : self.width]
        return torch.cat([state[:, : self.size], self.near(0.0, changes)], 1)

    def readings_at(self, coordinates: Tensor) -> Tensor:
        """The inverse of `coordinates`."""
        entries, changes = coordinates.unflatten(1, (-1, self.size)).tensor_split([1], 1)
        return torch.cat([entries, entries - changes.cumsum(1)], 1).flatten(1)

    def readings_of(self, inputs: np.ndarray) -> Tensor:
        """A state's first `width` columns, from rows of the task's layout."""
        layout = self.task.layout
        readings = self.tensor(np.hstack([inputs[:, layout.obs], inputs[:, layout.readings]]))
        readings = readings.unflatten(1, (-1, layout.obs_size))[..., list(self.spec.entries)]
        return self.near(self.centres, readings.flatten(1))

    def states_after(self, steps: TransitionsWithPast) -> Tensor:
        return self.complete(self.readings_of(steps.next_obs))

    def history_of(self, inputs: np.ndarray) -> Tensor:
        sent = self.tensor(inputs[:, self.task.layout.actions])
        return self.codec.encode(sent.unflatten(1, (self.task.history, self.codec.size))).flatten(1)

    def actions_of(self, steps: TransitionsWithPast) -> Tensor:
        action = self.codec.encode(self.tensor(steps.action))
        return torch.cat([action, self.history_of(steps.obs)], 1)

    def regressors(self, steps: TransitionsWithPast) -> Tensor:
        return torch.cat([self.coordinates(self.readings_of(steps.obs)), self.actions_of(steps)], 1)

    def misses(self, steps: TransitionsWithPast) -> Tensor:
        """Of one step, [members, rows, outputs], as a share of each output's standard deviation."""
        guesses = self.dynamics.by_each_member(self.regressors(steps))
        return (guesses - self.targets(steps)) / self.dynamics.output_std

    def tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.typical.device)


class Constraints(nn.Module, ABC):
    """What must not happen. A limit may have several edges."""

    limit_of_edge: list[int]

    @abstractmethod
    def margins(self, state: Tensor) -> Tensor:
        """[rows, edges], of states that a step gave."""

    @abstractmethod
    def margin_errors(self, imagined: Tensor, real: Tensor) -> Tensor:
        """[steps, rows, edges], between two paths [steps, rows, state] from the same starts."""


class Region(nn.Module, ABC):
    """Where the model is trusted. Its edge counts as a limit, so ignorance counts as danger."""

    radius: Tensor  # about its half-width along each of the model's first coordinates
    edge_names: list[str]  # of its margins

    @abstractmethod
    def fit(self, coordinates: Tensor, curvature: Tensor, reach: float) -> None:
        """Around real states. A `reach` of 1 is the usual way beyond them."""

    def close_in(self, coordinates: Tensor) -> None:
        """Give up ground that no real step has checked. A random policy would find it."""

    def ranges(self) -> dict[int, list[float]]:
        """From where to where it reaches, along each entry in which it has such an edge."""
        return {}

    @abstractmethod
    def margins(self, coordinates: Tensor) -> Tensor: ...

    @abstractmethod
    def resting_cost(self, coordinates: Tensor) -> Tensor:
        """0 where recovery should come to rest."""


class FittedParts(Protocol):
    """What a backup controller is fitted to."""

    model: Model
    constraints: Constraints
    region: Region
    seen: Tensor  # some real states
