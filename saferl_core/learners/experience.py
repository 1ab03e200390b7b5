"""The replay buffer as a task learner sees it. What is stored and logged stays raw."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.settings import ShieldSettings
from saferl_core.agent.shields import SHIELDS
from saferl_core.common.task import Task
from saferl_core.datasets.margins import least_margin
from saferl_core.datasets.replay import Replay
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.learners.penalties import Penalty
from saferl_core.learners.rewards import RewardScale
from saferl_core.learners.settings import OnlineSettings
from saferl_core.nn.actions import ActionCodec
from saferl_core.nn.batches import Batch
from saferl_core.nn.compute import Compute
from saferl_core.nn.encoders import CLIP, Moments

_RISK_MARGIN = 0.05  # of risk under the threshold, so that a policy turns before the shield must
_UNDER_WAY = 0.4  # metres a second: under half of any wheeled robot's top speed
_SPAN_STEPS = 200  # between two looks at the span of the rewards


class Experience:
    resumable = (
        "replay",
        "penalty",
        "_returns",
        "_moments",
        "_costs",
        "reward_scale",
        "_episodes",
        "_episodes_steps",
        "_margins",
        "explored",
    )

    def __init__(
        self,
        task: Task,
        replay: Replay,
        penalty: Penalty,
        settings: OnlineSettings,
        shield: ShieldSettings,
        compute: Compute,
        first: TransitionsWithPast | None = None,
    ) -> None:
        """`first` is the first data, where that sets the scale of rewards."""
        self.reward_scale = None
        if settings.reward_scale is None:
            assert first is not None
            self.reward_scale = RewardScale(first, settings.discount)
        self.task, self.replay, self.penalty, self.compute = task, replay, penalty, compute
        self.settings, self.discount = settings, settings.discount
        self._codec = ActionCodec(task.actions).to(compute.device)
        self._shield = shield
        self._returns, self._moments = np.zeros(settings.envs), Moments(1)
        self._costs = np.zeros(settings.envs)
        self._episodes = self._episodes_steps = 0
        # For each row of the replay:
        self._margins = np.zeros(replay.capacity, np.float32) if penalty.needs_margins else None
        self.explored = np.ones(replay.capacity, bool)  # its action was drawn from the policy
        shielded = shield.type in SHIELDS
        self.trains_on = SHIELDS[shield.type].learner_trains_on if shielded else "proposed"

    def add(self, envs: np.ndarray, steps: TransitionsWithPast) -> None:
        rows = (self.replay.added + np.arange(len(steps))) % self.replay.capacity
        self.replay.add(envs, steps)
        self.explored[rows] = explored = envs >= self.settings.deterministic_envs
        if self._margins is not None:
            self._margins[rows] = least_margin(self.task, steps)
        if self.reward_scale and self.replay.added % _SPAN_STEPS < len(steps):
            self.reward_scale.widen(self.replay.table.reward[: len(self.replay)])
        self._costs[envs] = self._costs[envs] * (steps.step > 0) + self.task.counted(steps.cost)
        if steps.ended.any():
            self._episodes += int(steps.ended.sum())
            self._episodes_steps += int((steps.step[steps.ended] + 1).sum())
            self.penalty.on_episodes(self._costs[envs[steps.ended]].tolist())
            steering = steps.ended & ~explored if self.settings.deterministic_envs else steps.ended
            self.penalty.steer_by(self._costs[envs[steering]].tolist())
        if self.settings.normalize_rewards:
            returns = self.discount * self._returns[envs] * (steps.step > 0) + steps.reward
            self._returns[envs] = returns
            self._moments.update(torch.from_numpy(returns).unsqueeze(1))

    def batch(self, rows: np.ndarray) -> Batch:
        noise = self.settings.observation_noise
        return Batch(self.replay.table, rows, self._codec, noise, self.task.obs_size)

    def costs(self, rows: np.ndarray) -> Tensor:
        return self.batch(rows).derived("cost", self.task.counted)

    @property
    def episode_steps(self) -> float:
        """The mean length of those that have ended."""
        return self._episodes_steps / max(self._episodes, 1)

    @property
    def scale(self) -> float:
        """From the task's reward to the learner's."""
        if self.reward_scale:
            return 1 / self.reward_scale.span
        return (self.settings.reward_scale or 1.0) / self._std()

    @torch.no_grad()
    def rewards(self, rows: np.ndarray) -> Tensor:
        steps = self.batch(rows)
        if self._margins is not None:
            steps.gathered["margin"] = torch.from_numpy(self._margins[rows]).to(self.compute.device)
        reward = steps.column("reward")
        if self.settings.normalize_rewards:
            reward = reward.clamp(-CLIP * self._std(), CLIP * self._std())
        costs: Tensor | float = 0.0
        if self.replay.added >= self.settings.grace_steps:
            costs = self._for_the_shield(steps)
            if self.settings.risk_cost:
                costs = costs + self._for_risk(steps)
        if self.settings.action_change_cost:
            costs = costs + self._for_changes(steps)
        if self.settings.standstill_cost:
            costs = costs + self._for_standing(steps)
        charge = self.penalty.checked("on_reward", self.penalty.on_reward(steps), len(reward))
        if self.reward_scale is None:
            return self.scale * (reward - costs - charge)
        reward = self.reward_scale.scaled(reward, steps.column("terminated"), steps.violated)
        return reward - costs - self.scale * charge

    def _for_risk(self, steps: Batch) -> Tensor:
        """It rises before the shield must act, so the learner need not meet it to learn where it
        is. Today's critic judges old steps too."""
        excess = self.penalty.risk(steps.obs, steps.action) - (
            self._shield.threshold - _RISK_MARGIN
        )
        return self.settings.risk_cost * excess.clamp(0, 2 * _RISK_MARGIN)

    def _for_the_shield(self, steps: Batch) -> Tensor:
        cost: Tensor | float = self._shield.intervention_cost
        if self._shield.correction_cost:
            correction = (steps.action - steps.actions("proposed")).square().mean(1)
            cost = cost + self._shield.correction_cost * correction
        return cost * steps.column("intervened")

    def _for_changes(self, steps: Batch) -> Tensor:
        """Under a limit on changes it pays for the proposed action, or nothing would lead that
        back."""
        last = self._codec.encode(steps.column("obs")[:, self.task.layout.last_action])
        action = steps.actions("proposed") if self._codec.limits_change else steps.action
        change = (action - last).square().mean(1)
        return self.settings.action_change_cost * change * (steps.column("step") > 0)

    def _for_standing(self, steps: Batch) -> Tensor:
        """A way round begins with a loss, so a learner that may wait for nothing never finds it.
        A violation that ends the episode counts as standing for ever, so that it never pays."""
        assert self.task.motion is not None
        speed = steps.column("next_obs")[:, list(self.task.motion.velocity)].norm(dim=1)
        for_ever = steps.violated * steps.column("terminated") / (1 - self.discount)
        return self.settings.standstill_cost * (1 - speed / _UNDER_WAY).maximum(for_ever)

    def _std(self) -> float:
        """Of the discounted return. Until that has varied at all, rewards pass unchanged."""
        variance = self._moments.variance.item() if self.settings.normalize_rewards else 0.0
        return variance**0.5 or 1.0
