"""A plant's twin behind the simulators' interface, for what must not be tried on the machine."""

import numpy as np
import torch

from saferl_core.common.task import Task
from saferl_core.envs.interface import CannotRender, Envs, Outcome
from saferl_core.safety.twin.twin import Twin


class TwinEnvs(Envs):
    """Episodes begin where real ones did. The twin knows no reward."""

    def __init__(self, twin: Twin, starts: np.ndarray, task: Task, count: int) -> None:
        self.task, self.count, self._twin, self._starts = task, count, twin, starts
        slots = -(-count // twin.spec.members) * twin.spec.members
        self._obs = np.tile(starts[0], (slots, 1))

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._obs[rows] = self._starts[seeds % len(self._starts)]
        return self._obs[rows]

    @torch.no_grad()
    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        twin, entries = self._twin, np.array(self._twin.spec.entries)
        wanted = np.zeros((len(self._obs), actions.shape[1]), np.float32)
        wanted[rows] = actions
        state = twin.tensor(self._obs[:, entries])
        outputs = twin.dynamics.forward(
            torch.cat([state, twin.codec.encode(twin.tensor(wanted))], 1)
        )
        change, values = np.split(outputs.numpy()[rows], [twin.size], 1)
        self._obs[np.ix_(rows, entries)] += change
        nothing, never = np.zeros(len(rows), np.float32), np.zeros(len(rows), bool)
        info = dict(zip(self.task.info_keys, values.T, strict=True))
        self._outcome = Outcome(self._obs[rows], nothing, nothing, never, never, info)

    def finish_step(self) -> Outcome:
        return self._outcome

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A twin cannot be drawn.")

    def close(self) -> None:
        """There is nothing to release."""
