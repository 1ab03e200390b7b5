"""A plant's twin behind the simulators' interface, for what must not be tried on the machine."""

import numpy as np
import torch

from saferl_core.common.task import Task
from saferl_core.datasets.past import first_inputs
from saferl_core.envs.interface import CannotRender, Envs, Outcome
from saferl_core.safety.twin.twin import Twin


class TwinEnvs(Envs):
    """Episodes begin at real observations, and have no reward."""

    def __init__(self, twin: Twin, starts: np.ndarray, task: Task, count: int) -> None:
        self.task, self.count, self._twin = task.model_copy(update={"real": False}), count, twin
        self._starts = first_inputs(twin.task.layout, task.actions, starts)
        self._inputs = np.tile(self._starts[0], (twin.whole_members(count), 1))

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._inputs[rows] = self._starts[seeds % len(self._starts)]
        return self._inputs[rows, self._twin.task.layout.obs]

    @torch.no_grad()
    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        twin, model, layout = self._twin, self._twin.model, self._twin.task.layout
        sent = model.tensor(np.zeros((len(self._inputs), twin.codec.size)))
        sent[rows] = twin.codec.encode(model.tensor(actions))
        sent = torch.cat([sent, model.history_of(self._inputs)], 1)
        state = twin.step(model.complete(model.readings_of(self._inputs)), sent)[rows]
        obs = model.observe(state, model.tensor(self._inputs[rows, layout.obs])).cpu().numpy()
        self._inputs[rows] = np.hstack(layout.after(self._inputs[rows], actions, obs))
        info = dict(zip(self.task.info_keys, state[:, model.width :].cpu().numpy().T, strict=True))
        ran_away = twin.runs_away(state).float().cpu().numpy()
        never = np.zeros(len(rows), bool)
        self._outcome = Outcome(obs, np.zeros(len(rows), np.float32), ran_away, never, never, info)

    def finish_step(self) -> Outcome:
        return self._outcome

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A twin cannot be drawn.")

    def close(self) -> None:
        """There is nothing to release."""
