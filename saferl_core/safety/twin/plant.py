"""The twin of a plant: any machine whose state is its observation, and whose edges are limits."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions, info_column
from saferl_core.nn.encoders import EncoderSpec, Feature, history_features
from saferl_core.safety.twin.dynamics import spread_of
from saferl_core.safety.twin.twin import Twin, TwinSpec

_SET_POINT = 0.9  # an entry that stays as it is in this share of steps is no part of the state
_LANDMARKS, _NEARNESS, _FARTHEST = 128, 0.33, 10.0
_WALL = 4.0  # trusted half-ranges at which a hopeless roll-out is held, so that it stays finite


def plant_spec(task: Task, first: Transitions, members: int) -> TwinSpec:
    moving = (first.obs == first.next_obs).mean(0) <= _SET_POINT
    moving[[limit.entry for limit in task.limits if limit.entry is not None]] = True
    distances = np.median(margins_of(task, first), 0).tolist()
    scales = [limit.unit or away for limit, away in zip(task.limits, distances, strict=True)]
    for limit, scale in zip(task.limits, scales, strict=True):
        if scale <= 0:
            raise SaferlError(
                f"Most of the first data lies beyond the limit {limit.name}. Correct the limit, "
                "or give it a scale."
            )
    entries = tuple(np.flatnonzero(moving).tolist())
    return TwinSpec(task=task, members=members, entries=entries, scales=tuple(scales))


class PlantTwin(Twin):
    """After the entries, a state holds the `info` values that have limits."""

    edges: Tensor  # margins are [state, 1] times this
    centre: Tensor
    home: Tensor  # the first data's median, where the twin knows best
    landmarks: Tensor
    spread: Tensor  # for each entry, how far the twin is trusted beyond the data
    nearness: Tensor  # how far from a landmark that is, in those units

    def __init__(self, spec: TwinSpec) -> None:
        self._keys = spec.task.info_keys
        super().__init__(spec, [info_column(key) for key in self._keys], keeps_slope=True)
        sides = []
        for limit, scale in zip(spec.task.limits, spec.scales, strict=True):
            at = self._column(limit.entry, limit.info)
            for sign, bound in ((1, limit.low), (-1, limit.high)):
                if bound is not None:
                    sides.append(side := torch.zeros(len(self.outputs) + 1))
                    side[at], side[-1] = sign / scale, -sign * bound / scale
        self.register_buffer("edges", torch.stack(sides, 1), False)
        for name in ("centre", "home", "spread"):
            self.register_buffer(name, torch.zeros(self.size))
        self.register_buffer("landmarks", torch.zeros(_LANDMARKS, self.size))
        self.register_buffer("nearness", torch.zeros(()))

    def features(self) -> EncoderSpec:
        runs = np.split(self.spec.entries, np.flatnonzero(np.diff(self.spec.entries) > 1) + 1)
        spans = (Feature(kind="linear", start=run[0], stop=run[-1] + 1, gain=1) for run in runs)
        return EncoderSpec(features=(*spans, *history_features(self.spec.task)), normalize=True)

    def step(self, state: Tensor, actions: Tensor) -> Tensor:
        entries = state[:, : self.size]
        outputs = self.dynamics.forward(torch.cat([entries, actions], 1))
        moved = (entries + outputs[:, : self.size]).clamp(
            self.centre - _WALL * self.unit, self.centre + _WALL * self.unit
        )
        return torch.cat([moved, outputs[:, self.size :]], 1) if self._keys else moved

    def clearances(self, state: Tensor) -> Tensor:
        return torch.addmm(self.edges[-1], state, self.edges[:-1])

    def trust(self, state: Tensor) -> Tensor:
        entries = state[:, : self.size]
        box = 1 - (entries - self.centre).abs() / self.unit
        standard = (entries - self.centre) / self.spread
        with torch.no_grad():
            lengths = self.landmarks.square().sum(1)
            nearest = torch.addmm(lengths, standard, self.landmarks.T, alpha=-2).min(1).indices
        away = torch.linalg.vector_norm(standard - self.landmarks[nearest], dim=1, keepdim=True)
        return torch.cat([box, 1 - away / self.nearness], 1)

    def unrest(self, state: Tensor) -> Tensor:
        return ((state[:, : self.size] - self.home) / self.unit).square().sum(1)

    def _column(self, entry: int | None, info: str | None) -> int:
        return (
            self.spec.entries.index(entry) if info is None else self.size + self._keys.index(info)
        )

    def _complete(self, entries: Tensor) -> Tensor:
        return torch.nn.functional.pad(entries, (0, len(self._keys)))

    def _targets(self, steps: Transitions, before: Tensor, after: Tensor) -> Tensor:
        values = [self.tensor(steps.extras[info_column(key)]) for key in self._keys]
        return torch.column_stack([after - before, *values])

    def _bound(self, entries: Tensor, bends: Tensor, reach: float) -> None:
        if not self.unit.any():
            self.home[:] = entries.median(0).values
        low, high = entries.aminmax(dim=0)
        self.centre[:], deviation = (low + high) / 2, spread_of(entries)
        self.unit[:] = (1 + reach) * torch.where(high > low, (high - low) / 2, deviation)
        # Far along an entry in which the plant is straight, and little along one in which it bends.
        self.spread[:] = deviation * (_NEARNESS / bends).clamp(max=_FARTHEST)

        standard = (entries - self.centre) / self.spread
        away = torch.full_like(standard[:, 0], torch.inf)
        for index in range(_LANDMARKS):  # each the farthest from those before it
            self.landmarks[index] = standard[away.argmax()]
            away = away.minimum((standard - self.landmarks[index]).norm(dim=1))
        self.nearness.copy_(away.max() + reach)

    def _margin_error(self) -> float:
        return (self.dynamics.error @ self.edges[:-1].abs()).max().item()
