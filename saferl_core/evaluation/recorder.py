"""A flight recorder: the first episodes' margins, and the last steps before the first crashes."""

from collections import deque
from typing import Any

import numpy as np
import torch

from saferl_core.agent.agent import Agent
from saferl_core.common.task import MAX_HISTORY, Task
from saferl_core.datasets.history import with_history
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions

_EPISODES, _CRASHES, _LAST_STEPS = 3, 5, 10
_FIGHT = 3  # steps under the shield that count as having had its chance


class Recorder:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._recent: deque[Transitions] = deque(maxlen=_LAST_STEPS + MAX_HISTORY)
        self._first: list[Transitions] = []
        self._crashes: dict[int, Transitions] = {}

    def __call__(self, step: Transitions) -> None:
        self._recent.append(step)
        if (early := step.episode < _EPISODES).any():
            self._first.append(step[early])
        for episode in step.episode[step.violated].tolist():
            if len(self._crashes) < _CRASHES and episode not in self._crashes:
                steps = [table[table.episode == episode] for table in self._recent]
                self._crashes[episode] = Transitions.concatenate(steps)

    def margins(self) -> list[np.ndarray]:
        """[steps, limits] for each of the first episodes."""
        steps = Transitions.concatenate(self._first)
        return [margins_of(self._task, steps[steps.episode == e]) for e in np.unique(steps.episode)]

    @torch.no_grad()
    def crashes(self, agent: Agent) -> list[dict[str, Any]]:
        found = []
        task = self._task.model_copy(update={"history": agent.history})
        for episode, recent in self._crashes.items():
            steps = with_history(task, recent)[-_LAST_STEPS:]
            risk = agent.guard(
                agent.tensor(steps.obs), agent.codec.encode(agent.tensor(steps.proposed))
            )[1]
            columns = (steps.step, steps.proposed, steps.action, risk.numpy(), steps.intervened)
            rows = zip(
                *(c.tolist() for c in (*columns, margins_of(self._task, steps))), strict=True
            )
            cause = shield_was(steps.intervened) if agent.shield else "absent"
            found.append({"episode": episode, "shield": cause, "rows": list(rows)})
        return found


def shield_was(intervened: np.ndarray) -> str:
    """From what it did in the last steps before a violation."""
    if not intervened[-_FIGHT:].any():
        return "blind"
    return "overpowered" if len(intervened) >= _FIGHT and intervened[-_FIGHT:].all() else "late"
