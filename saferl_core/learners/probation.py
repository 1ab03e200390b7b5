"""Who drives while a learner is new: itself, or the copy of the controller that it began as."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent, Pilot
from saferl_core.datasets.transitions import Transitions
from saferl_core.rollout.actors import Decision, View

Driver = Callable[[Tensor], Tensor]  # from inputs to encoded actions

_DITHER_SHARES = (1.0, 0.5, 0.25)  # of the first data's
_LASTS = 1 / 3  # of the run; a twin that misjudges the learner can hold it back no longer
_TOLERATED_LOSS = 0.1  # deviations of the reward, a step: what exploring may cost
_TOLERATED_SHORTFALL = 1.1  # times the controller's own worst, which its copy may repeat


def _dithered(pilot: Pilot, deviation: float, inputs: Tensor) -> Tensor:
    return pilot.policy.act_within(pilot.encoder.forward(inputs), deviation)


class Shortfall:
    """How far each episode's rewards have fallen behind the controller's rate, since they last kept
    up with it (Page's CUSUM). An episode that falls further than the controller did is lost."""

    resumable = ("_behind",)

    def __init__(self, first: Transitions, envs: int) -> None:
        self._usual, self._behind = first.reward.mean(dtype=float), np.zeros(envs)
        worst = behind = 0.0
        for step, reward in zip(first.step, first.reward, strict=True):
            behind = max(0.0, behind * (step > 0) + self._usual - reward)
            worst = max(worst, behind)
        self._tolerated = _TOLERATED_SHORTFALL * worst

    def lost(self, view: View) -> np.ndarray:
        before = self._behind[view.env]
        behind = (before + self._usual - view.previous_reward).clip(min=0)
        behind = np.where(view.step > 0, np.where(before > self._tolerated, before, behind), 0)
        self._behind[view.env] = behind
        return np.asarray(behind > self._tolerated)


class Probation:
    """The boldest driver is chosen that the twin expects to do about as well as the controller.
    So the worst of a learner's first lessons are paid for in the twin. Where real rewards belie
    that, the copy finishes the episode."""

    resumable = ("choice", "shortfall", "was_let_down")

    def __init__(self, agent: Agent, dither: float) -> None:
        assert agent.pilot is not None
        self._agent, self.teacher = agent, copy.deepcopy(agent.pilot).requires_grad_(False)
        self._drivers = [
            partial(_dithered, pilot, share * dither)
            for pilot in (agent.pilot, self.teacher)
            for share in _DITHER_SHARES
        ]
        self.choice, self.was_let_down = 0, False
        self.shortfall: Shortfall | None = None

    @torch.inference_mode()
    def act(self, view: View) -> Decision:
        inputs = self._agent.tensor(view.inputs(self._agent.layout))
        action = self._drivers[self.choice](inputs)
        if self.shortfall and (lost := self.shortfall.lost(view)).any():
            action[lost], self.was_let_down = self._drivers[-1](inputs[lost]), True
        return Decision(self._agent.codec.decode(action).cpu().numpy())

    def review(self, mean_reward: Callable[[Driver], float] | None, progress: float) -> None:
        """`mean_reward` is a driver's in the twin, in deviations, if the twin can tell."""
        self.choice, self.was_let_down = 0, False
        if progress >= _LASTS:
            self.shortfall = None
        elif mean_reward is not None:
            enough = mean_reward(self.teacher.act) - _TOLERATED_LOSS
            *bolder, _ = self._drivers
            good = (index for index, driver in enumerate(bolder) if mean_reward(driver) >= enough)
            self.choice = next(good, len(bolder))
