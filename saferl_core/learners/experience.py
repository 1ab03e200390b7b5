"""The replay buffer as a task learner sees it. What is stored and logged stays raw."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.settings import ShieldSettings
from saferl_core.agent.shields import SHIELDS
from saferl_core.common.task import Task
from saferl_core.datasets.replay import Replay
from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.penalties import CostLimit, Penalty
from saferl_core.learners.settings import OnlineSettings
from saferl_core.nn.actions import ActionCodec
from saferl_core.nn.batches import Batch
from saferl_core.nn.encoders import CLIP, Moments
from saferl_core.nn.hardware import Hardware

IMAGINED_ENVS, _IMAGINED_ROWS = 192, 30_000


class Memory(NamedTuple):
    replay: Replay
    trains_on: str  # the column of actions
    pays_for_shield: bool


class Experience:
    resumable = ("replay", "imagined", "penalty", "_returns", "_moments", "_costs")

    def __init__(
        self,
        task: Task,
        replay: Replay,
        penalty: Penalty,
        settings: OnlineSettings,
        shield: ShieldSettings,
        hardware: Hardware,
        rng: np.random.Generator,
    ) -> None:
        self.task, self.replay, self.penalty, self.hardware = task, replay, penalty, hardware
        self.settings, self.discount = settings, settings.discount
        self._codec, self._shield, self._rng = (
            ActionCodec(task.actions).to(hardware.device),
            shield,
            rng,
        )
        self._returns, self._moments = np.zeros(settings.envs), Moments(1)
        self._costs = np.zeros(settings.envs)
        shielded = shield.type in SHIELDS
        self.trains_on = SHIELDS[shield.type].learner_trains_on if shielded else "proposed"
        self.imagined = (
            Replay(task, _IMAGINED_ROWS, IMAGINED_ENVS, rng) if settings.imagined_share else None
        )

    def add(self, envs: np.ndarray, steps: Transitions) -> None:
        self.replay.add(envs, steps)
        if isinstance(self.penalty, CostLimit):
            self._costs[envs] = self._costs[envs] * (steps.step > 0) + steps.cost
            self.penalty.costs += self._costs[envs[steps.ended]].tolist()
        if self.settings.normalize_rewards:
            returns = self.discount * self._returns[envs] * (steps.step > 0) + steps.reward
            self._returns[envs] = returns
            self._moments.update(torch.from_numpy(returns).unsqueeze(1))

    def memory(self) -> Memory:
        """For one update: real steps or, as often as `online.imagined_share` says, imagined ones.

        The shield that overruled a real step has since been refitted. So where imagined steps can
        show what today's shield allows, real ones teach only what the executed actions did.
        """
        if not self.imagined:
            return Memory(self.replay, self.trains_on, True)
        if self._rng.random() < self.settings.imagined_share:
            return Memory(self.imagined, self.trains_on, True)
        return Memory(self.replay, "action", False)

    def batch(self, rows: np.ndarray, memory: Memory | None = None) -> Batch:
        table, noise = (memory or self).replay.table, self.settings.observation_noise
        return Batch(table, rows, self._codec, noise, self.task.obs_size)

    @property
    def scale(self) -> float:
        """From the task's reward to the learner's."""
        return self.settings.reward_scale / self._deviation()

    def rewards(self, rows: np.ndarray, memory: Memory | None = None) -> Tensor:
        steps = self.batch(rows, memory)
        reward = steps.column("reward")
        if self.settings.normalize_rewards:
            reward = reward.clamp(-CLIP * self._deviation(), CLIP * self._deviation())
        if self.replay.added >= self.settings.grace_steps:
            if memory is None or memory.pays_for_shield:
                reward = reward - self._for_the_shield(steps)
            if self.settings.action_change_cost:
                reward = reward - self._for_changes(steps)
        return self.scale * (reward - self.penalty.on_reward(steps))

    def _for_the_shield(self, steps: Batch) -> Tensor:
        cost: Tensor | float = self._shield.intervention_cost
        if self._shield.correction_cost:
            correction = (steps.action - steps.actions("proposed")).square().mean(1)
            cost = cost + self._shield.correction_cost * correction
        return cost * steps.column("intervened")

    def _for_changes(self, steps: Batch) -> Tensor:
        last = steps.column("obs")[:, self.task.obs_size :][:, : self.task.actions.size]
        change = (steps.action - self._codec.encode(last)).square().mean(1)
        return self.settings.action_change_cost * change * (steps.column("step") > 0)

    def _deviation(self) -> float:
        """Of the discounted return. Until that has varied at all, rewards pass unchanged."""
        variance = self._moments.variance.item() if self.settings.normalize_rewards else 0.0
        return variance**0.5 or 1.0
