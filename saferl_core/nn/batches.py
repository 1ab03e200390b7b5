"""Rows of a table as tensors, gathered only when a learner asks for a column."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from saferl_core.datasets.transitions import TransitionTable
from saferl_core.nn.actions import ActionCodec

_CAPTURED_COLUMNS = ("obs", "action", "reward", "cost", "next_obs", "terminated")


class Batch:
    """Observations are raw, with fresh noise, if asked for, on their first `sensors` entries.
    Actions are encoded."""

    def __init__(
        self,
        table: TransitionTable | None,
        rows: np.ndarray | None,
        codec: ActionCodec,
        noise: float = 0.0,
        sensors: int | None = None,
    ) -> None:
        self._table, self._rows, self._codec, self._noise = table, rows, codec, noise
        self._device, self._sensors = codec.low.device, sensors
        self.gathered: dict[str, Tensor] = {}  # in a captured update, all that it can read

    def column(self, name: str) -> Tensor:
        if name not in self.gathered:
            self.gathered[name] = self.derived(name, np.asarray)
        return self.gathered[name]

    def derived(self, name: str, derive: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        assert self._table is not None and self._rows is not None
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

    @property
    def reward(self) -> Tensor:
        """As the task paid it."""
        return self.column("reward")

    @property
    def cost(self) -> Tensor:
        return self.column("cost")

    @property
    def margin(self) -> Tensor:
        """The least to any limit after the step, for a penalty that `needs_margins`."""
        return self.gathered["margin"]

    @property
    def terminated(self) -> Tensor:
        return self.column("terminated")

    @cached_property
    def violated(self) -> Tensor:
        return (self.column("cost") > 0).float()

    def _sensed(self, name: str) -> Tensor:
        values = self.column(name)
        if self._noise:
            values = values.clone()
            sensed = values[:, : self._sensors]
            sensed += self._noise * torch.randn_like(sensed)
        return values

    def flattened(self) -> tuple[list[Tensor], Any]:
        for name in _CAPTURED_COLUMNS:
            self.column(name)
        names = sorted(self.gathered)
        return [self.gathered[it] for it in names], (names, self._codec, self._noise, self._sensors)

    @classmethod
    def unflattened(cls, columns: Iterable[Tensor], rest: Any) -> "Batch":
        names, *others = rest
        batch = cls(None, None, *others)
        batch.gathered = dict(zip(names, columns, strict=True))
        return batch


pytree.register_pytree_node(Batch, Batch.flattened, Batch.unflattened)


class BalancedRows:
    """Draws rows of a fixed table, with a set share of violations if one is given."""

    def __init__(
        self, table: TransitionTable, share: float | None, rng: np.random.Generator
    ) -> None:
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
