"""A plant's model: the change of each entry, and each `info` value that has a limit."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.datasets.transitions import TransitionsWithPast, info_column
from saferl_core.nn.encoders import EncoderSpec, Feature, past_features, unwrapped
from saferl_core.safety.twin.dynamics import Dynamics
from saferl_core.safety.twin.parts import Model, TwinSpec

_BLOCK = 25  # steps: far longer than an action is held, and short enough to leave many blocks


class PlantModel(Model):
    """After its readings, a state holds those `info` values."""

    moving: Tensor  # 0 for each entry that is held

    def __init__(self, spec: TwinSpec) -> None:
        super().__init__(spec)
        task = spec.task
        self._info = [info_column(key) for key in task.info_keys]
        self.outputs = [task.entry_names[entry] for entry in spec.entries] + self._info
        inputs = self.width + (1 + task.history) * self.codec.size
        self.dynamics = Dynamics(
            inputs,
            len(self.outputs),
            spec.members,
            bends=True,
            exogenous=self.exogenous.nonzero()[:, 0].tolist(),
            outside=self.exogenous.repeat(1 + task.window).nonzero()[:, 0].tolist(),
        )
        moving = torch.tensor([float(entry not in spec.held) for entry in spec.entries])
        self.register_buffer("moving", moving, persistent=False)

    def features(self) -> EncoderSpec:
        entries = self.spec.entries
        runs = np.split(entries, np.flatnonzero(np.diff(entries) > 1) + 1)
        spans = (Feature(kind="linear", start=run[0], stop=run[-1] + 1, gain=1) for run in runs)
        centres = {wrap.entry: wrap.centre for wrap in self.spec.wraps if not wrap.turns}
        features = (*unwrapped(self.task, spans, centres), *past_features(self.task, entries))
        return EncoderSpec(features=features, normalize=True)

    def step(self, state: Tensor, actions: Tensor, noise: float) -> Tensor:
        outputs = self.dynamics.forward(torch.cat([self.coordinates(state), actions], 1), noise)
        entries = self.near(self.centres, state[:, : self.size] + outputs[:, : self.size])
        if self.task.exogenous:  # or recovery would learn to steer the weather
            entries = torch.where(self.exogenous, entries.detach(), entries)
        if not (self._info or self.task.window):
            return entries
        return torch.cat([entries, state[:, : self.width - self.size], outputs[:, self.size :]], 1)

    def complete(self, readings: Tensor) -> Tensor:
        return torch.nn.functional.pad(readings, (0, len(self._info)))

    def states_after(self, steps: TransitionsWithPast) -> Tensor:
        return torch.column_stack([self.readings_of(steps.next_obs), *self._values(steps)])

    def targets(self, steps: TransitionsWithPast) -> Tensor:
        change = self.tensor((steps.next_obs - steps.obs)[:, list(self.spec.entries)])
        return torch.column_stack([self.near(0.0, change) * self.moving, *self._values(steps)])

    def limited_outputs(self) -> list[int]:
        """A function may read any entry, but no model can foresee an exogenous one."""
        limits, entries = self.task.limits, self.spec.entries
        watched = [limit.entry for limit in limits]
        any_entry = any(limit.function for limit in limits)
        watched += [entry for entry in entries if any_entry and entry not in self.task.exogenous]
        found = [index for index, entry in enumerate(entries) if entry in watched]
        return found + list(range(self.size, len(self.outputs)))

    def blocks(self, steps: TransitionsWithPast) -> Tensor:
        length = max(1, min(_BLOCK, len(steps) // (4 * self.spec.members)))
        pairs = np.column_stack([steps.episode, steps.step // length])
        block = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        return torch.as_tensor(block, device=self.typical.device)

    def _values(self, steps: TransitionsWithPast) -> list[Tensor]:
        return [self.tensor(steps.extras[column]) for column in self._info]
