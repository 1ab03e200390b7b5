"""The owner's simulator as a prior for the twin.

A model of the simulator is corrected by a linear regression on the real steps. It then labels the
simulated states, and the twin learns from those beside the real ones, which take over as they come.
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_core.datasets.transitions import TransitionsWithPast, info_column
from saferl_core.safety.twin.regression import ridge, std_of
from saferl_core.safety.twin.twin import Twin

SIMULATED = "simulated.parquet"
_STRENGTHS = (0.5, 2.0)  # of an action on the machine, as a multiple of that in the simulator
_NUDGE = 0.05  # half-ranges
_LABELLED_ROWS = 4000  # few enough that the real ones soon outnumber them
_MOST_CORRECTED = 0.8  # of a limited output's standard deviation: with more, it knows nothing


class Labelled(NamedTuple):
    steps: TransitionsWithPast  # simulated states, with the changes that the machine would show
    error: float  # of the simulator on the real steps, as a share of their changes
    objection: str | None  # why the real steps contradict it


class SimulatorModel:
    def __init__(self, twin: Twin, simulated: TransitionsWithPast, updates: int) -> None:
        self._twin, self._steps = copy.deepcopy(twin), twin.teachable(simulated)
        self._twin.fit_model(simulated, updates)

    @torch.no_grad()
    def corrected_by(self, real: TransitionsWithPast) -> Labelled:
        model, real = self._twin.model, self._twin.teachable(real)
        inputs, targets = model.regressors(real), model.targets(real)
        mean, std = inputs.mean(0), std_of(inputs)
        weights = ridge((inputs - mean) / std, targets - self._predict(inputs))

        def correction(rows: Tensor) -> Tensor:
            return (rows - mean) / std @ weights[:-1] + weights[-1]

        scale = std_of(targets)
        errors = correction(inputs).square().mean(0).sqrt() / scale
        error = errors[model.limited_outputs()].max().item()
        objection = self._objection(inputs, weights[:-1] / std[:, None], scale, error)

        steps = self._steps[torch.randperm(len(self._steps))[:_LABELLED_ROWS].sort().values.numpy()]
        simulated = model.regressors(steps)
        # With the real steps' noise, or the twin would take itself for better than it is.
        noise = targets - self._predict(inputs) - correction(inputs)
        noise = noise[torch.randint(len(noise), (len(steps),))]
        labels = self._predict(simulated) + correction(simulated) + noise
        return Labelled(self._with_labels(steps, labels.cpu().numpy()), error, objection)

    def _predict(self, inputs: Tensor) -> Tensor:
        return self._twin.model.dynamics.by_each_member(inputs).mean(0)

    def _objection(
        self, inputs: Tensor, correction: Tensor, scale: Tensor, error: float
    ) -> str | None:
        """`correction` is [inputs, outputs]. An action is held, so that a lag does not count."""
        model, task = self._twin.model, self._twin.task
        for index, name in enumerate(task.action_labels):
            held = torch.zeros_like(inputs[0])
            held[model.width + index :: model.codec.size] = _NUDGE
            moved = self._predict(inputs + held) - self._predict(inputs - held)
            simulated = moved.mean(0) / 2 / scale
            real = simulated + held @ correction / scale
            strength = (real @ simulated / simulated.square().sum().clamp(min=1e-30)).item()
            if strength <= 0:
                return f"{name} does not act on the machine in the direction that it does there"
            if not _STRENGTHS[0] <= strength <= _STRENGTHS[1]:
                return f"{name} acts {strength:.2g} times as strongly on the machine"
        if error > _MOST_CORRECTED:
            return f"it misses the real steps' changes by {error:.0%}"
        return None

    def _with_labels(self, steps: TransitionsWithPast, labels: np.ndarray) -> TransitionsWithPast:
        model, entries = self._twin.model, list(self._twin.spec.entries)
        next_obs = steps.next_obs.copy()
        next_obs[:, entries] = steps.obs[:, entries] + labels[:, : model.size]
        columns = map(info_column, self._twin.task.info_keys)
        extras = dict(zip(columns, labels[:, model.size :].T, strict=True))
        return replace(steps, next_obs=next_obs, extras=extras)


def beside(real: TransitionsWithPast, simulated: TransitionsWithPast) -> TransitionsWithPast:
    """In one table, whose episodes keep apart."""
    episode = simulated.episode - simulated.episode.min() + real.episode.max() + 1
    extras = {name: real.extras[name] for name in simulated.extras}
    parts = [replace(real, extras=extras), replace(simulated, episode=episode)]
    return TransitionsWithPast.concatenate(parts)
