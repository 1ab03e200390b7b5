"""The one schema that the collector, the replay buffer and the disk share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

COLUMNS: dict[str, type] = {
    "obs": np.float32,
    "proposed": np.float32,
    "action": np.float32,
    "reward": np.float32,
    "cost": np.float32,
    "next_obs": np.float32,
    "terminated": np.bool_,
    "truncated": np.bool_,
    "intervened": np.bool_,
    "episode": np.int64,
    "step": np.int64,
}


def info_column(key: str) -> str:
    """The extra column that holds this value of the step's `info`."""
    return f"info_{key}"


@dataclass
class TransitionTable:
    """One row for each step, in the environment's own units. Code that reads an observation asks
    for one of the two types below."""

    obs: np.ndarray  # [rows, observations], raw
    proposed: np.ndarray  # [rows, actions], before any shield or noise
    action: np.ndarray  # [rows, actions], as executed
    reward: np.ndarray
    cost: np.ndarray  # a violation is a cost above 0
    next_obs: np.ndarray  # the true one, also at an episode's end
    terminated: np.ndarray
    truncated: np.ndarray
    intervened: np.ndarray
    episode: np.ndarray
    step: np.ndarray  # counted from 0 within the episode
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return self._map(lambda column: column[rows])

    def __setitem__(self, rows: np.ndarray | slice, other: Self) -> None:
        source = other.columns()
        for name, column in self.columns().items():
            column[rows] = source[name]

    @property
    def violated(self) -> np.ndarray:
        return self.cost > 0

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def columns(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in COLUMNS} | self.extras

    def keys(self) -> np.ndarray:
        """A number for each row that its episode and step alone decide."""
        return (self.episode << 32) + self.step

    def episode_order(self) -> np.ndarray:
        """Row numbers that put each episode together, in time order."""
        return np.lexsort((self.step, self.episode))

    def _map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return self.from_columns({name: change(c) for name, c in self.columns().items()})

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any]) -> Self:
        known: dict[str, np.ndarray] = {
            name: np.asarray(columns[name], dtype) for name, dtype in COLUMNS.items()
        }
        return cls(**known, extras={n: c for n, c in columns.items() if n not in COLUMNS})

    @classmethod
    def zeros(cls, rows: int, obs_size: int, action_size: int) -> Self:
        widths = dict.fromkeys(("obs", "next_obs"), (obs_size,))
        widths |= dict.fromkeys(("proposed", "action"), (action_size,))
        return cls.from_columns(
            {name: np.zeros((rows, *widths.get(name, ())), kind) for name, kind in COLUMNS.items()}
        )

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        parts = [table.columns() for table in tables if len(table)] or [tables[0].columns()]
        return cls.from_columns({n: np.concatenate([p[n] for p in parts]) for n in parts[0]})


class Transitions(TransitionTable):
    """`obs` and `next_obs` are the task's observations. This is what is collected and stored."""


class TransitionsWithPast(TransitionTable):
    """`obs` and `next_obs` are what networks read: the observation, and then the last actions and
    readings, as `common/layout.py` lays them out. These exist only in memory."""


Table = TypeVar("Table", bound=TransitionTable)
