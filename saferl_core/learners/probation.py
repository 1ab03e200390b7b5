"""Who drives while a learner is new: itself, or the copy of the controller that it began as."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from saferl_core.agent.agent import Agent, Pilot
from saferl_core.rollout.actors import Decision, View

Driver = Callable[[Tensor], Tensor]  # from inputs to encoded actions

_DITHER_SHARES = (1.0, 0.5, 0.25)  # of the first data's
_LASTS = 1 / 3  # of the run; a twin that misjudges the learner can hold it back no longer
_TOLERATED_LOSS = 0.1  # deviations of the reward, a step: what exploring may cost


def _dithered(pilot: Pilot, deviation: float, inputs: Tensor) -> Tensor:
    return pilot.policy.act_within(pilot.encoder.forward(inputs), deviation)


class Probation:
    """The boldest driver is chosen that the twin expects to do about as well as the controller.
    So the worst of a learner's first lessons are paid for in the twin."""

    resumable = ("choice",)

    def __init__(self, agent: Agent, dither: float) -> None:
        assert agent.pilot is not None
        self._agent, self.teacher = agent, copy.deepcopy(agent.pilot).requires_grad_(False)
        self._drivers = [
            partial(_dithered, pilot, share * dither)
            for pilot in (agent.pilot, self.teacher)
            for share in _DITHER_SHARES
        ]
        self.choice = 0

    @torch.inference_mode()
    def act(self, view: View) -> Decision:
        action = self._drivers[self.choice](self._agent.tensor(view.inputs(self._agent.layout)))
        return Decision(self._agent.codec.decode(action).cpu().numpy())

    def review(self, mean_reward: Callable[[Driver], float] | None, progress: float) -> None:
        """`mean_reward` is a driver's in the twin, in deviations, if the twin can tell."""
        self.choice = 0
        if mean_reward is not None and progress < _LASTS:
            enough = mean_reward(self.teacher.act) - _TOLERATED_LOSS
            *bolder, _ = self._drivers
            good = (index for index, driver in enumerate(bolder) if mean_reward(driver) >= enough)
            self.choice = next(good, len(bolder))
