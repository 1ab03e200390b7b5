"""The batched interface that every simulator stands behind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Task

RENDERING_CURE = (
    "Without a display, MuJoCo needs OSMesa (apt install libosmesa6) or MUJOCO_GL=egl; "
    "Gymnasium's classic tasks need pygame (pip install pygame-ce)."
)


class CannotRender(SaferlError):
    """No frames can be had here. The message says what to install."""


@dataclass
class Outcome:
    """What one step did to some environments."""

    next_obs: np.ndarray
    reward: np.ndarray
    cost: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: dict[str, np.ndarray] = field(default_factory=dict)


class Intent(NamedTuple):
    """How the actions of a step came about, for whoever keeps a step log."""

    proposed: np.ndarray
    intervened: np.ndarray


class Envs(ABC):
    """`count` parallel environments of a task, addressed by row. Nothing resets by itself.

    An episode depends on its seed and actions alone, never on its row or its process.
    """

    task: Task
    count: int
    counter: StepCounter | None = None  # the stepping loop shows it every step
    resumable: tuple[str, ...] = ()  # empty if a checkpoint cannot hold the simulators

    in_lockstep = False  # its environments can only step and reset all at once

    @abstractmethod
    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Begin an episode in each of `rows`, which ascend, and return first observations."""

    @abstractmethod
    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        """Hand over actions. The caller may work until it calls `finish_step`."""

    @abstractmethod
    def finish_step(self) -> Outcome: ...

    def send(self, rows: np.ndarray, actions: np.ndarray, intent: Intent) -> None:
        """`start_step`, as the stepping loop calls it."""
        self.start_step(rows, actions)

    def end_episodes(self, rows: np.ndarray) -> None:  # noqa: B027
        """These take no further step before a reset."""

    @abstractmethod
    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        """RGB frames [rows, size, size, 3]."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
