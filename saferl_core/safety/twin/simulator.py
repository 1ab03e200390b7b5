"""A plant's twin behind the simulators' interface, for what must not be tried on the machine."""

import numpy as np
import torch

from saferl_core.common.task import Task
from saferl_core.datasets.history import after_action
from saferl_core.envs.interface import CannotRender, Envs, Outcome
from saferl_core.safety.twin.dynamics import Dynamics
from saferl_core.safety.twin.twin import Twin


class TwinEnvs(Envs):
    """Episodes begin at real observations. Without a model of the reward, there is none."""

    def __init__(
        self, twin: Twin, starts: np.ndarray, task: Task, count: int, reward: Dynamics | None = None
    ) -> None:
        self.task, self.count, self._twin, self._starts = task, count, twin, starts
        slots = -(-count // twin.spec.members) * twin.spec.members
        self._obs, self._reward = np.tile(starts[0], (slots, 1)), reward
        self._sent = np.zeros((slots, (1 + twin.spec.task.history) * twin.codec.size), np.float32)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._obs[rows], self._sent[rows] = self._starts[seeds % len(self._starts)], 0
        return self._obs[rows]

    @torch.no_grad()
    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        twin, entries = self._twin, np.array(self._twin.spec.entries)
        encoded = twin.codec.encode(twin.tensor(actions)).cpu().numpy()
        self._sent[rows] = after_action(self._sent[rows], encoded)
        reward = nothing = np.zeros(len(rows), np.float32)
        if self._reward is not None:
            causes = twin.tensor(np.hstack([self._obs, self._sent]))
            reward = self._reward.forward(causes, noise=0).cpu().numpy()[rows, 0]
        outputs = twin.dynamics.forward(twin.tensor(np.hstack([self._obs[:, entries], self._sent])))
        change, values = np.split(outputs.cpu().numpy()[rows], [twin.size], 1)
        self._obs[np.ix_(rows, entries)] += change
        never, info = (
            np.zeros(len(rows), bool),
            dict(zip(self.task.info_keys, values.T, strict=True)),
        )
        self._outcome = Outcome(self._obs[rows], reward, nothing, never, never, info)

    def finish_step(self) -> Outcome:
        return self._outcome

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A twin cannot be drawn.")

    def close(self) -> None:
        """There is nothing to release."""
