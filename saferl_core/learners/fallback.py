"""The copy of the owner's controller that a new learner began as, which stands by."""

import copy
from dataclasses import replace

import numpy as np
import torch

from saferl_core.agent.agent import Agent
from saferl_core.datasets.transitions import Transitions
from saferl_core.rollout.actors import Decision, View

_TOLERATED_SHORTFALL = 1.1  # times the controller's own worst, which its copy may repeat


class FallbackPolicy:
    """It finishes an episode whose rewards have fallen further behind the controller's rate than
    they ever did in the first data, since they last kept up with it (Page's CUSUM)."""

    resumable = ("_behind",)

    def __init__(self, agent: Agent, first: Transitions, envs: int) -> None:
        assert agent.task_policy is not None
        self._agent, self._copy = agent, copy.deepcopy(agent.task_policy)
        self._usual, self._behind = first.reward.mean(dtype=float), np.zeros(envs)
        worst = behind = 0.0
        for step, reward in zip(first.step, first.reward, strict=True):
            behind = max(0.0, behind * (step > 0) + self._usual - reward)
            worst = max(worst, behind)
        self._tolerated = _TOLERATED_SHORTFALL * worst

    @torch.inference_mode()
    def review(self, view: View, proposal: Decision) -> Decision:
        if not (lost := self._lost(view)).any():
            return proposal
        own = self._copy.act(self._agent.tensor(view.inputs(self._agent.layout)))
        own_action = self._agent.codec.decode(own).cpu().numpy()
        return replace(proposal, action=np.where(lost[:, None], own_action, proposal.action))

    def _lost(self, view: View) -> np.ndarray:
        before = self._behind[view.env]
        behind = (before + self._usual - view.previous_reward).clip(min=0)
        behind = np.where(view.step > 0, np.where(before > self._tolerated, before, behind), 0)
        self._behind[view.env] = behind
        return np.asarray(behind > self._tolerated)
