"""What counts as a violation, and what it does to the episode, on every backend."""

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.step_counter import StepCounter
from saferl_core.datasets.margins import broke_a_limit, limit_margin, limited_value
from saferl_core.envs.interface import Envs, Outcome
from saferl_core.envs.settings import EnvSettings


class RuledEnvs(Envs):
    def __init__(
        self, simulators: Envs, settings: EnvSettings, counter: StepCounter | None = None
    ) -> None:
        self.simulators, self.task, self.count = simulators, simulators.task, simulators.count
        self.in_lockstep = simulators.in_lockstep
        self.resumable = ("simulators",) if simulators.resumable else ()
        self.counter, self._ends_episode = counter, settings.violation_ends_episode
        # env.bounds may be meant for starts beyond them, as long as no hardware is at stake.
        self._checked_at_start = [
            limit
            for limit in self.task.limits
            if not limit.info and (self.task.real or limit.name in settings.limits)
        ]

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        obs = self.simulators.reset(rows, seeds)
        for limit in self._checked_at_start:
            if (outside := limit_margin(self.task, limit, obs, {}) < 0).any():
                watched = limit.function or self.task.entry_names[limit.entry or 0]
                value = limited_value(self.task, limit, obs, {})[outside][0]
                raise SaferlError(
                    f"{self.task.id} starts with {watched} at {value:g}, outside the limit "
                    f"{limit.name}. "
                    "Correct the limit, or the task's reset."
                )
        if not self.task.real:  # a rare later one counts as a violation
            self._checked_at_start = []
        return obs

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self.simulators.start_step(rows, actions)

    def finish_step(self) -> Outcome:
        return self.judge(self.simulators.finish_step())

    def judge(self, outcome: Outcome) -> Outcome:
        if self.task.violation == "termination":
            outcome.cost = outcome.terminated.astype(np.float32)
        elif self.task.violation in ("bounds", "none"):
            outcome.cost = np.zeros_like(outcome.cost)
        if self.task.limits:
            broken = broke_a_limit(self.task, outcome.next_obs, outcome.info)
            outcome.cost = np.where(broken, np.maximum(outcome.cost, 1), outcome.cost)
        if self._ends_episode:
            outcome.terminated = outcome.terminated | (outcome.cost > 0)
        return outcome

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        return self.simulators.render(rows, size)

    def close(self) -> None:
        self.simulators.close()
