"""The one stepping loop."""

from collections.abc import Callable, Sequence

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import MAX_HISTORY
from saferl_core.datasets.history import after_action, blank_history
from saferl_core.datasets.transitions import Transitions, info_column
from saferl_core.envs.interface import Envs
from saferl_core.envs.spaces import executable
from saferl_core.rollout.actors import Actor, Decision, View
from saferl_core.rollout.episodes import EpisodeLog
from saferl_core.rollout.seeds import Purpose, episode_seeds

_SUSPICIOUS = 100  # first steps that all violate


class Collector:
    """Steps all environments together, and begins numbered episodes in idle ones.

    With a `quota`, exactly the episodes numbered below it are played, each to its end. Counting
    the first to finish instead would favour the ones that crash early.
    """

    resumable = ("envs", "log", "steps", "started", "running", "episode", "_now")

    def __init__(
        self,
        envs: Envs,
        seed: int,
        purpose: Purpose,
        episode_limit: int | None = None,
        state_size: int = 0,
        info_keys: Sequence[str] = (),
        frame_size: int = 0,
    ) -> None:
        self.envs, self._seed, self._purpose, self._frame_size = envs, seed, purpose, frame_size
        count, task = envs.count, envs.task
        self.limit = min(episode_limit or task.max_episode_steps, task.max_episode_steps)
        self.log = EpisodeLog(task, count, info_keys)
        self.quota: int | None = None
        self.steps = self.started = 0
        self.running, self.episode = np.zeros(count, bool), np.zeros(count, np.int64)
        self.rows = np.arange(0)  # the environments that took the latest step
        self._now: dict[str, np.ndarray] = {
            "obs": np.zeros((count, task.obs_size), np.float32),
            "step": np.zeros(count, np.int64),
            "previous_action": np.zeros((count, task.actions.size), np.float32),
            "previous_reward": np.zeros(count, np.float32),
            "state": np.zeros((count, state_size), np.float32),
            "history": blank_history(task.actions, count, MAX_HISTORY),
        }
        self.shown = self.view(self.rows)  # to the actor, for the latest step

    @property
    def exhausted(self) -> bool:
        return self.started == self.quota and not self.running.any()

    def view(self, rows: np.ndarray) -> View:
        return View(env=rows, **{name: values[rows] for name, values in self._now.items()})

    def step(
        self, actor: Actor, at_most: int | None = None, meanwhile: Callable[[], None] | None = None
    ) -> Transitions:
        """One step in up to `at_most` environments. `meanwhile` runs while workers simulate."""
        self._begin_episodes()
        self.rows = rows = np.flatnonzero(self.running)[:at_most]
        self.shown = self.view(rows)
        decision = actor(self.shown)
        action = self._checked_action(decision, len(rows))
        extras = {"frame": self.envs.render(rows, self._frame_size)} if self._frame_size else {}
        self.envs.start_step(rows, action)
        if meanwhile:
            meanwhile()
        outcome = self.envs.finish_step()
        step, untouched = self._now["step"][rows], np.zeros(len(rows), bool)
        table = Transitions(
            obs=self._now["obs"][rows],
            proposed=action if decision.proposed is None else decision.proposed,
            action=action,
            reward=outcome.reward,
            cost=outcome.cost,
            next_obs=outcome.next_obs,
            terminated=outcome.terminated,
            truncated=(outcome.truncated | (step + 1 >= self.limit)) & ~outcome.terminated,
            intervened=untouched if decision.intervened is None else decision.intervened,
            episode=self.episode[rows],
            step=step,
            extras=extras | {info_column(key): values for key, values in outcome.info.items()},
        )
        self._advance(rows, table, decision)
        if self.envs.tally is not None:
            self.envs.tally.witness(table)
        return table

    def require_a_safe_step(self) -> None:
        if self.log.violations == self.steps >= _SUSPICIOUS:
            raise SaferlError(
                f"The cost of {self.envs.task.id} is positive on every step of {self.steps:,}. "
                "Any cost above 0 is a violation: check env.cost_key and the limits. A margin "
                "belongs in env.limits, as {info: NAME, low: 0}."
            )

    def abandon(self) -> None:
        """End all open episodes where they stand."""
        self._end_episodes(np.flatnonzero(self.running))

    def _checked_action(self, decision: Decision, rows: int) -> np.ndarray:
        action, size = np.array(decision.action, np.float32), self.envs.task.actions.size
        if action.size != rows * size or not np.isfinite(action).all():
            raise SaferlError(
                f"An actor must return finite actions of shape ({rows}, {size}). "
                f"It gave the shape {action.shape}, or a NaN."
            )
        return executable(self.envs.task.actions, action.reshape(rows, size))

    def _begin_episodes(self) -> None:
        allowed = None if self.quota is None else self.quota - self.started
        rows = np.flatnonzero(~self.running)[:allowed]
        if not len(rows):
            return
        self.episode[rows] = episodes = self.started + np.arange(len(rows))
        self.started += len(rows)
        self.running[rows] = True
        for values in self._now.values():
            values[rows] = 0
        self._now["history"][rows] = blank_history(self.envs.task.actions, 1, MAX_HISTORY)
        seeds = episode_seeds(self._seed, self._purpose, episodes)
        self._now["obs"][rows] = self.envs.reset(rows, seeds)

    def _advance(self, rows: np.ndarray, table: Transitions, decision: Decision) -> None:
        self.steps += len(rows)
        self._now["obs"][rows], self._now["step"][rows] = table.next_obs, table.step + 1
        self._now["previous_action"][rows] = table.action
        self._now["previous_reward"][rows] = table.reward
        self._now["history"][rows] = after_action(self._now["history"][rows], table.action)
        if decision.state is not None:
            self._now["state"][rows] = decision.state
        self.log.add(rows, table, self.shown.previous_action)
        self._end_episodes(rows[table.ended])

    def _end_episodes(self, rows: np.ndarray) -> None:
        if len(rows):
            self.running[rows] = False
            self.log.close(rows, self.episode[rows], self.steps)
