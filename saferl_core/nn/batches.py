"""Rows of a table as tensors, gathered only when a learner asks for a column."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.actions import ActionCodec


class Batch:
    """Observations are raw, with fresh noise, if asked for, on their first `sensors` entries.
    Actions are encoded."""

    def __init__(
        self,
        table: Transitions,
        rows: np.ndarray,
        codec: ActionCodec,
        noise: float = 0.0,
        sensors: int | None = None,
    ) -> None:
        self._table, self._rows, self._codec, self._noise = table, rows, codec, noise
        self._device, self._sensors = codec.low.device, sensors

    def column(self, name: str, derive: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Tensor:
        values = derive(getattr(self._table, name).take(self._rows, axis=0))
        return torch.from_numpy(values).to(self._device, torch.float32)

    def actions(self, name: str) -> Tensor:
        return self._codec.encode(self.column(name))

    @cached_property
    def obs(self) -> Tensor:
        return self._sensed("obs")

    @cached_property
    def next_obs(self) -> Tensor:
        return self._sensed("next_obs")

    @cached_property
    def action(self) -> Tensor:
        """As executed."""
        return self.actions("action")

    @cached_property
    def violated(self) -> Tensor:
        return (self.column("cost") > 0).float()

    def _sensed(self, name: str) -> Tensor:
        values = self.column(name)
        if self._noise:
            sensed = values[:, : self._sensors]
            sensed += self._noise * torch.randn_like(sensed)
        return values


class BalancedRows:
    """Draws rows of a fixed table, with a set share of violations if one is given."""

    def __init__(self, table: Transitions, share: float | None, rng: np.random.Generator) -> None:
        self._bad, self._good = np.flatnonzero(table.violated), np.flatnonzero(~table.violated)
        self._share = share if len(self._bad) and len(self._good) else None
        self._size, self._rng = len(table), rng

    def draw(self, count: int) -> np.ndarray:
        if self._share is None:
            return self._rng.integers(self._size, size=count)
        bad = min(max(1, round(self._share * count)), count - 1)
        return np.concatenate(
            [self._rng.choice(self._bad, bad), self._rng.choice(self._good, count - bad)]
        )
