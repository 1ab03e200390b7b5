"""The shield alone, to be asked about anyone's actions."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from saferl_core.agent.agent import Agent, Prediction
from saferl_core.agent.storage import load_judged
from saferl_core.common.errors import SaferlError
from saferl_core.envs.contract import HUGE, checked_rows


class Shield(nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        if agent.shield is None:
            raise SaferlError(
                "This model holds no shield. Use data/train_online/shield.safetensors."
            )
        self.agent = agent.with_task_policy(None)

    def forward(
        self,
        obs: Tensor,
        action: Tensor,
        history: Tensor | None = None,
        readings: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """In the task's units. An exported graph cannot raise, so it fails safe."""
        codec, sound_action = self.agent.codec, action.abs() < HUGE
        inputs, faulty = self.agent.sound_inputs(obs, history, readings)
        wanted = codec.executable(torch.where(sound_action, action, codec.low))
        # With sound readings, recovery can take over from a controller that has failed.
        failed = ~sound_action.all(1)
        encoded, risk, unsafe = self.agent.guard(inputs, codec.encode(wanted), distrusted=failed)
        executed = torch.where(unsafe.unsqueeze(1), codec.decode(encoded), wanted)
        executed, risk, unsafe = self.agent.deliver(inputs, executed, risk, unsafe, faulty)
        return executed, torch.where(failed, 1.0, risk), unsafe

    @torch.no_grad()
    def filter(
        self,
        obs: np.ndarray,
        action: np.ndarray,
        history: np.ndarray | None = None,
        readings: np.ndarray | None = None,
    ) -> Prediction:
        """The action to execute, for one row or a batch. One outside the bounds is clipped."""
        self.agent.require_fit()
        task, single = self.agent.task, np.ndim(obs) == 1
        if task.actions.size == 1 and np.ndim(action) < np.ndim(obs):
            action = np.expand_dims(action, -1)
        proposals = self.agent.tensor(checked_rows(action, task, "action"))
        rows = self.agent.checked_observations(obs), proposals
        if len(rows[0]) != len(rows[1]):
            raise SaferlError(f"There are {len(rows[0])} observations, but {len(rows[1])} actions.")
        inputs = *rows, *self.agent.checked(history, readings, len(rows[0]))
        results = [result.cpu().numpy() for result in self.forward(*inputs)]
        return Prediction(*(result[0] if single else result for result in results))

    def knows(self, obs: np.ndarray) -> np.ndarray:
        return self.agent.knows(obs)

    def risk(
        self,
        obs: np.ndarray,
        action: np.ndarray,
        history: np.ndarray | None = None,
        readings: np.ndarray | None = None,
    ) -> np.ndarray:
        return self.filter(obs, action, history, readings).risk


def load_shield(path: str | Path, *, unfit: bool = False) -> Shield:
    """From a saved shield, or from a saved agent that has one."""
    return Shield(load_judged(path, "shield", None, unfit))
