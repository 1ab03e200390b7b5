"""Actuators that are too strong, too weak or late. Neither agent nor shield is told."""

import numpy as np
from numpy.typing import ArrayLike

from saferl_core.envs.interface import Envs, Outcome
from saferl_core.envs.spaces import executable


class ActuatedEnvs(Envs):
    """`gain` and `delay` are for all environments, or for each. An episode's first action acts at
    once, and is held until the second arrives."""

    def __init__(self, envs: Envs, gain: ArrayLike, delay: ArrayLike) -> None:
        self._envs, self.task, self.count, self.counter = envs, envs.task, envs.count, envs.counter
        self._gain, self._delay = (np.broadcast_to(v, envs.count) for v in (gain, delay))
        self._sent = np.zeros((envs.count, self._delay.max() + 1, envs.task.actions.size))
        self._new, self.in_lockstep = np.ones(envs.count, bool), envs.in_lockstep

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._new[rows] = True
        return self._envs.reset(rows, seeds)

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        newest = actions[:, None]
        older = np.where(self._new[rows, None, None], newest, self._sent[rows, :-1])
        self._sent[rows], self._new[rows] = np.concatenate([newest, older], 1), False
        neutral = np.array(self.task.actions.neutral)
        felt = neutral + self._gain[rows, None] * (self._sent[rows, self._delay[rows]] - neutral)
        self._envs.start_step(rows, executable(self.task.actions, felt))

    def finish_step(self) -> Outcome:
        return self._envs.finish_step()

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        return self._envs.render(rows, size)

    def close(self) -> None:
        self._envs.close()
