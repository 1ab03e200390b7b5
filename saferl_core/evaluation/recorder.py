"""A flight recorder: the first episodes, and the last steps before the first crashes."""

from collections import deque
from typing import Any

import numpy as np
import torch

from saferl_core.agent.agent import Agent
from saferl_core.common.layout import MAX_PAST
from saferl_core.common.task import Task
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import Transitions

_EPISODES = 3  # that are kept whole
_CRASHES = 5  # that a report shows
_LAST_STEPS = 10  # of each
_FIGHT = 3  # steps under the shield that count as having had its chance


class Recorder:
    def __init__(self) -> None:
        self._recent: deque[Transitions] = deque(maxlen=_LAST_STEPS + MAX_PAST)
        self._first: list[Transitions] = []
        self._crashes: dict[int, Transitions] = {}

    def __call__(self, step: Transitions) -> None:
        self._recent.append(step)
        if (early := step.episode < _EPISODES).any():
            self._first.append(step if early.all() else step[early])
        for episode in step.episode[step.violated].tolist():
            if len(self._crashes) < _CRASHES and episode not in self._crashes:
                steps = [table[table.episode == episode] for table in self._recent]
                self._crashes[episode] = Transitions.concatenate(steps)

    def tables(self) -> dict[str, Transitions]:
        kept = {"first_steps": self._first, "before_crashes": list(self._crashes.values())}
        tables = {name: Transitions.concatenate(parts) for name, parts in kept.items() if parts}
        return {name: table[table.episode_order()] for name, table in tables.items()}


def episodes_of(steps: Transitions) -> list[Transitions]:
    return [steps[steps.episode == episode] for episode in np.unique(steps.episode)]


@torch.no_grad()
def explain_crashes(task: Task, agent: Agent, before_crashes: Transitions) -> list[dict[str, Any]]:
    found = []
    for recent in episodes_of(before_crashes)[:_CRASHES]:
        steps = with_past(task, recent, agent.layout)[-_LAST_STEPS:]
        proposals = agent.codec.encode(agent.tensor(steps.proposed))
        risk = agent.guard(agent.tensor(steps.obs), proposals)[1].cpu().numpy()
        columns = (steps.step, steps.proposed, steps.action, risk, steps.intervened)
        rows = zip(*(c.tolist() for c in (*columns, margins_of(task, steps))), strict=True)
        cause = shield_was(steps.intervened) if agent.shield else "absent"
        found.append({"episode": int(steps.episode[0]), "shield": cause, "rows": list(rows)})
    return found


def shield_was(intervened: np.ndarray) -> str:
    """From what it did in the last steps before a violation."""
    if not intervened[-_FIGHT:].any():
        return "blind"
    return "overpowered" if len(intervened) >= _FIGHT and intervened[-_FIGHT:].all() else "late"
