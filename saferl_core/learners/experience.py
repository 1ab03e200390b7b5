"""The replay buffer as a task learner sees it. What is stored and logged stays raw."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.settings import ShieldSettings
from saferl_core.agent.shields import SHIELDS
from saferl_core.common.task import Task
from saferl_core.datasets.replay import Replay
from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.penalties import Penalty
from saferl_core.learners.settings import OnlineSettings
from saferl_core.nn.actions import ActionCodec
from saferl_core.nn.batches import Batch
from saferl_core.nn.encoders import CLIP, Moments
from saferl_core.nn.hardware import Hardware


class Experience:
    resumable = ("replay", "penalty", "_returns", "_moments")

    def __init__(
        self,
        task: Task,
        replay: Replay,
        penalty: Penalty,
        settings: OnlineSettings,
        shield: ShieldSettings,
        hardware: Hardware,
    ) -> None:
        self.task, self.replay, self.penalty, self.hardware = task, replay, penalty, hardware
        self.settings, self.discount = settings, settings.discount
        self._codec = ActionCodec(task.actions).to(hardware.device)
        self._intervention_cost = shield.intervention_cost
        shielded = shield.type in SHIELDS
        self.trains_on = SHIELDS[shield.type].learner_trains_on if shielded else "proposed"
        self._returns, self._moments = np.zeros(settings.envs), Moments(1)

    def add(self, envs: np.ndarray, steps: Transitions) -> None:
        self.replay.add(envs, steps)
        if self.settings.normalize_rewards:
            returns = self.discount * self._returns[envs] * (steps.step > 0) + steps.reward
            self._returns[envs] = returns
            self._moments.update(torch.from_numpy(returns).unsqueeze(1))

    def batch(self, rows: np.ndarray) -> Batch:
        return Batch(self.replay.table, rows, self._codec, self.settings.observation_noise)

    @property
    def scale(self) -> float:
        """From the task's reward to the learner's."""
        return self.settings.reward_scale / self._deviation()

    def rewards(self, rows: np.ndarray) -> Tensor:
        steps = self.batch(rows)
        reward = steps.column("reward")
        if self.settings.normalize_rewards:
            reward = reward.clamp(-CLIP * self._deviation(), CLIP * self._deviation())
        if self._intervention_cost:
            reward = reward - self._intervention_cost * steps.column("intervened")
        return self.scale * (reward - self.penalty.on_reward(steps))

    def _deviation(self) -> float:
        """Of the discounted return. Until that has varied at all, rewards pass unchanged."""
        variance = self._moments.variance.item() if self.settings.normalize_rewards else 0.0
        return variance**0.5 or 1.0
