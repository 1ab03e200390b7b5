"""The replay buffer as a task learner sees it. What is stored and logged stays raw."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.agent.encoders import CLIP, Moments
from saferl_core.datasets.transitions import Transitions
from saferl_core.learning.batches import Batch
from saferl_core.learning.penalties import Penalty
from saferl_core.learning.replay import Replay
from saferl_core.settings.schema import OnlineSettings


class Experience:
    resumable = ("replay", "penalty", "_returns", "_moments")

    def __init__(
        self,
        agent: Agent,
        replay: Replay,
        penalty: Penalty,
        settings: OnlineSettings,
        intervention_cost: float,
    ) -> None:
        self.replay, self.penalty, self.discount = replay, penalty, settings.discount
        self._agent, self._settings, self._intervention_cost = agent, settings, intervention_cost
        self.trains_on = agent.shield.learner_trains_on if agent.shield else "proposed"
        self._returns, self._moments = np.zeros(settings.envs), Moments(1)

    def add(self, envs: np.ndarray, steps: Transitions) -> None:
        self.replay.add(envs, steps)
        assert self._agent.pilot is not None
        self._agent.pilot.encoder.observe(self._agent.tensor(steps.obs))
        if self._settings.normalize_rewards:
            returns = self.discount * self._returns[envs] * (steps.step > 0) + steps.reward
            self._returns[envs] = returns
            self._moments.update(torch.from_numpy(returns).unsqueeze(1))

    def batch(self, rows: np.ndarray) -> Batch:
        return Batch(self.replay.table, rows, self._agent.codec, self._settings.observation_noise)

    @property
    def scale(self) -> float:
        """From the task's reward to the learner's."""
        return self._settings.reward_scale / self._deviation()

    def rewards(self, rows: np.ndarray) -> Tensor:
        steps = self.batch(rows)
        reward = steps.column("reward")
        if self._settings.normalize_rewards:
            reward = reward.clamp(-CLIP * self._deviation(), CLIP * self._deviation())
        if self._intervention_cost:
            reward = reward - self._intervention_cost * steps.column("intervened")
        return self.scale * (reward - self.penalty.on_reward(steps))

    def _deviation(self) -> float:
        """Of the discounted return. Until that has varied at all, rewards pass unchanged."""
        variance = self._moments.variance.item() if self._settings.normalize_rewards else 0.0
        return variance**0.5 or 1.0
