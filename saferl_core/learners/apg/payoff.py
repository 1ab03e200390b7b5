"""What an imagined step pays, and whether the task ends with it."""

import numpy as np
import torch
from torch import Tensor

from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.apg.reward_model import RewardModel
from saferl_core.learners.apg.stated_reward import StatedReward
from saferl_core.nn.encoders import short_way
from saferl_core.safety.twin.regression import deviation_of
from saferl_core.safety.twin.slopes import with_slopes
from saferl_core.safety.twin.twin import Twin

_PESSIMISM = 1.0  # deviations of the members' guesses, which are taken off a reward
_EPISODES = 2  # for each member, from which on they hold out whole ones


class Payoff:
    """The owner's function where there is one, and else a model. Its members hold out whole
    episodes, so they disagree about a target that few have had, and that counts against it."""

    resumable = ("model", "has_endings", "_deviation")

    def __init__(self, twin: Twin, stated: StatedReward | None) -> None:
        self._twin, self._stated, layout = twin, stated, twin.task.layout
        inputs = layout.size + layout.action_size
        self.model = RewardModel(inputs, 2, twin.spec.members).to(twin.pool.device)
        self.has_endings = False  # other than violations
        self._deviation = twin.model.tensor(np.ones(layout.obs_size + layout.action_size))

    @property
    def overfit(self) -> float:
        return 0.0 if self._stated else self.model.overfit[0].item()

    def fit(self, steps: Transitions, updates: int) -> None:
        model, steps = self._twin.model, steps[~steps.violated]
        self.has_endings = bool(steps.terminated.any())
        if self._stated:
            noise = (model.dynamics.error[0, : model.size] * ~model.exogenous) @ model.placing
            self._stated.require_agreement(steps, noise.cpu().numpy())
            read = np.hstack([steps.next_obs[:, model.task.layout.obs], steps.action])
            self._deviation = deviation_of(model.tensor(read))
        if self.has_endings or not self._stated:
            inputs = self._inputs(model.tensor(steps.obs), model.actions_of(steps))
            outputs = model.tensor(np.column_stack([steps.reward, steps.terminated]))
            episodes = torch.as_tensor(steps.episode, device=inputs.device)
            are_many = len(episodes.unique()) >= _EPISODES * self.model.members
            self.model.fit(inputs, outputs, updates, episodes if are_many else model.blocks(steps))

    def __call__(self, inputs: Tensor, felt: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """The reward, and the chance of an ending. `after` is the next observation."""
        reward = ending = torch.zeros_like(inputs[:, 0])
        if self.has_endings or not self._stated:
            rewards, endings = self.model.forward(self._inputs(inputs, felt)).unbind(2)
            reward = rewards.mean(0) - _PESSIMISM * (rewards.var(0) + 1e-30).sqrt()
            ending = endings.mean(0).clamp(0, 1) * self.has_endings
        if self._stated:
            codec = self._twin.codec
            read = torch.cat([after, codec.centre + codec.radius * felt[:, : codec.size]], 1)
            reward = with_slopes(self._stated, read, self._deviation)
        return reward, ending

    def _inputs(self, inputs: Tensor, actions: Tensor) -> Tensor:
        task, model = self._twin.task, self._twin.model
        obs, entries = inputs[:, task.layout.obs], list(model.spec.entries)
        changes = inputs[:, task.layout.readings] - obs.repeat(1, task.window)
        turns = model.near(model.centres, obs[:, entries]) - obs[:, entries]
        periods = model.tensor(task.periods * task.window)
        return torch.cat([obs + turns @ model.placing, short_way(changes, periods), actions], 1)
