"""What an imagined step pays, and whether the task ends with it."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.learners.apg.reward_network import RewardNetwork
from saferl_core.learners.apg.stated_reward import StatedReward
from saferl_core.nn.encoders import short_way
from saferl_core.safety.twin.finite_differences import with_gradients
from saferl_core.safety.twin.regression import std_of
from saferl_core.safety.twin.twin import Twin

_PESSIMISM = 1.0  # standard deviations of the members' guesses, which are taken off a reward
_EPISODES = 2  # for each member, from which on they hold out whole ones


class RewardModel:
    """The owner's function where there is one, and else a model. Its members hold out whole
    episodes, so they disagree about a target that few have had, and that counts against it."""

    resumable = ("model", "has_endings", "_std")

    def __init__(self, twin: Twin, stated: StatedReward | None) -> None:
        self._twin, self._stated, layout = twin, stated, twin.task.layout
        inputs = layout.size + layout.action_size + twin.model.size
        self.model = RewardNetwork(inputs, 2, twin.spec.members).to(twin.pool.device)
        self.has_endings = False  # other than violations
        self._std = twin.model.tensor(np.ones(2 * layout.obs_size + layout.action_size))

    @property
    def overfit(self) -> float:
        return 0.0 if self._stated else self.model.overfit[0].item()

    def fit(self, steps: TransitionsWithPast, updates: int) -> None:
        model, steps = self._twin.model, steps[~steps.violated]
        before, after = (obs[:, model.task.layout.obs] for obs in (steps.obs, steps.next_obs))
        self.has_endings = bool(steps.terminated.any())
        if self._stated:
            noise = (model.dynamics.error[0, : model.size] * ~model.exogenous) @ model.placing
            self._stated.require_agreement(steps, noise.cpu().numpy())
            self._std = std_of(model.tensor(np.hstack([after, steps.action, before])))
        if self.has_endings or not self._stated:
            inputs = self._inputs(
                model.tensor(steps.obs), model.actions_of(steps), model.tensor(after)
            )
            outputs = model.tensor(np.column_stack([steps.reward, steps.terminated]))
            episodes = torch.as_tensor(steps.episode, device=inputs.device)
            are_many = len(episodes.unique()) >= _EPISODES * self.model.members
            self.model.fit(inputs, outputs, updates, episodes if are_many else model.blocks(steps))

    def __call__(self, inputs: Tensor, felt: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """The reward, and the chance of an ending. `after` is the next observation."""
        reward = ending = torch.zeros_like(inputs[:, 0])
        if self.has_endings or not self._stated:
            rewards, endings = self.model.forward(self._inputs(inputs, felt, after)).unbind(2)
            reward = rewards.mean(0) - _PESSIMISM * (rewards.var(0) + 1e-30).sqrt()
            ending = endings.mean(0).clamp(0, 1) * self.has_endings
        if self._stated:
            codec = self._twin.codec
            action = codec.centre + codec.radius * felt[:, : codec.size]
            read = torch.cat([after, action, inputs[:, self._twin.task.layout.obs]], 1)
            reward = with_gradients(self._stated, read, self._std)
        return reward, ending

    def _inputs(self, inputs: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        """With the step's own change, as a machine may be paid for its progress."""
        task, model = self._twin.task, self._twin.model
        obs, entries = inputs[:, task.layout.obs], list(model.spec.entries)
        changes = inputs[:, task.layout.readings] - obs.repeat(1, task.window)
        turns = model.near(model.centres, obs[:, entries]) - obs[:, entries]
        periods = model.tensor(task.periods * task.window)
        moved = model.near(0.0, (after - obs)[:, entries])
        readings = [obs + turns @ model.placing, short_way(changes, periods)]
        return torch.cat([*readings, actions, moved], 1)
