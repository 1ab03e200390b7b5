"""The one stepping loop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.layout import MAX_PAST
from saferl_core.datasets.past import blank_history, pushed
from saferl_core.datasets.transitions import Transitions, info_column
from saferl_core.envs.interface import Envs, Intent
from saferl_core.envs.spaces import executable, within_reach
from saferl_core.rollout.actors import Actor, Decision, View
from saferl_core.rollout.episodes import EpisodeLog
from saferl_core.rollout.seeds import Purpose, episode_seeds

_SUSPICIOUS = 100  # first steps that all violate


class Collector:
    """Steps all environments together, and begins numbered episodes in idle ones.

    With a `quota`, exactly the episodes numbered below it are played, each to its end. Counting
    the first to finish instead would favour the ones that crash early.
    """

    resumable = ("envs", "log", "steps", "held_back", "started", "running", "episode", "_now")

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
        self.held_back = np.zeros(2)  # by the limit on changes: steps, and summed shares of range
        self.running, self.episode = np.zeros(count, bool), np.zeros(count, np.int64)
        self.rows = np.arange(0)  # the environments that took the latest step
        self._now: dict[str, np.ndarray] = {
            "obs": np.zeros((count, task.obs_size), np.float32),
            "step": np.zeros(count, np.int64),
            "previous_action": np.zeros((count, task.actions.size), np.float32),
            "previous_reward": np.zeros(count, np.float32),
            "state": np.zeros((count, state_size), np.float32),
            # A saved agent may read more actions than this task's history.
            "history": blank_history(task.actions, count, MAX_PAST),
            "readings": np.zeros((count, task.window * task.obs_size), np.float32),
        }
        self.shown = self.view(self.rows)  # to the actor, for the latest step
        self.sent = self.shown.previous_action  # for that step
        self._unlogged: list[tuple[np.ndarray, Transitions, np.ndarray]] = []

    @property
    def exhausted(self) -> bool:
        return self.started == self.quota and not self.running.any()

    def view(self, rows: np.ndarray) -> View:
        return View(env=rows, **{name: values[rows] for name, values in self._now.items()})

    def step(self, actor: Actor, at_most: int | None = None) -> Transitions:
        """One step in up to `at_most` environments."""
        with self.ending_episodes_on_error():
            self.send(actor, at_most)
            return self.receive()

    @contextmanager
    def ending_episodes_on_error(self) -> Iterator[None]:
        """That stops a machine."""
        try:
            yield
        except BaseException:
            self.envs.end_episodes(np.flatnonzero(self.running))
            raise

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

    def send(self, actor: Actor, at_most: int | None = None) -> None:
        """The first half of a step. Workers and machines carry it out while the caller goes on."""
        self._begin_episodes()
        self.rows = rows = np.flatnonzero(self.running)[:at_most]
        self.shown = shown = self.view(rows)
        decision = actor(shown)
        self.sent = action = self._checked_action(decision, shown)
        proposed = action if decision.proposed is None else decision.proposed
        intervened = (
            np.zeros(len(rows), bool) if decision.intervened is None else decision.intervened
        )
        extras = {"frame": self.envs.render(rows, self._frame_size)} if self._frame_size else {}
        self.envs.send(rows, action, Intent(proposed, intervened))
        self._write_log()
        self._under_way = decision, Intent(proposed, intervened), extras

    def receive(self) -> Transitions:
        """The second half of a step."""
        rows, shown = self.rows, self.shown
        decision, intent, extras = self._under_way
        outcome = self.envs.finish_step()
        cut = shown.step + 1 >= self.limit
        table = Transitions(
            obs=self._now["obs"][rows],
            proposed=intent.proposed,
            action=self.sent,
            reward=outcome.reward,
            cost=outcome.cost,
            next_obs=outcome.next_obs,
            terminated=outcome.terminated,
            truncated=(outcome.truncated | cut) & ~outcome.terminated,
            intervened=intent.intervened,
            episode=self.episode[rows],
            step=shown.step,
            extras=extras | {info_column(key): values for key, values in outcome.info.items()},
        )
        self._advance(rows, table, decision)
        if self.envs.counter is not None:
            self.envs.counter.witness(table)
        return table

    def _checked_action(self, decision: Decision, view: View) -> np.ndarray:
        action = np.array(decision.action, np.float32)
        actions = self.envs.task.actions
        rows = len(view.env)
        if action.size != rows * actions.size or not np.isfinite(action).all():
            raise SaferlError(
                f"An actor must return finite actions of shape ({rows}, {actions.size}). "
                f"It gave the shape {action.shape}, or a NaN."
            )
        wanted = executable(actions, action.reshape(rows, actions.size))
        action = within_reach(actions, wanted, view.history[:, : actions.size])
        if actions.max_change:
            short = (np.abs(wanted - action) / np.subtract(actions.high, actions.low)).max(1)
            self.held_back += [(short > 0).sum(), short.sum()]
        return action

    def _begin_episodes(self) -> None:
        if self.running.all() or (self.envs.in_lockstep and self.running.any()):
            return
        allowed = None if self.quota is None else self.quota - self.started
        rows = np.flatnonzero(~self.running)[:allowed]
        if not len(rows):
            return
        self.episode[rows] = episodes = self.started + np.arange(len(rows))
        self.started += len(rows)
        self.running[rows], task = True, self.envs.task
        for values in self._now.values():
            values[rows] = 0
        self._now["history"][rows] = blank_history(task.actions, 1, MAX_PAST)
        seeds = episode_seeds(self._seed, self._purpose, episodes)
        self._now["obs"][rows] = obs = self.envs.reset(rows, seeds)
        self._now["readings"][rows] = np.tile(obs, task.window)

    def _advance(self, rows: np.ndarray, table: Transitions, decision: Decision) -> None:
        self.steps += len(rows)
        now, shown = self._now, self.shown
        now["obs"][rows], now["step"][rows] = table.next_obs, table.step + 1
        now["previous_action"][rows], now["previous_reward"][rows] = table.action, table.reward
        now["history"][rows] = pushed(shown.history, table.action)
        if self.envs.task.window:
            now["readings"][rows] = pushed(shown.readings, table.obs)
        if decision.state is not None:
            now["state"][rows] = decision.state
        self._unlogged.append((rows, table, shown.previous_action))
        if not self.envs.task.real:  # a machine's next action must not wait for this
            self._write_log()
        ended = rows[table.ended]
        if self.envs.in_lockstep:  # environments that were left out have stepped on without us
            ended = np.union1d(ended, np.setdiff1d(np.flatnonzero(self.running), rows))
        self._end_episodes(ended)

    def _write_log(self) -> None:
        while self._unlogged:
            self.log.add(*self._unlogged.pop(0))

    def _end_episodes(self, rows: np.ndarray) -> None:
        if len(rows):
            self.envs.end_episodes(rows)
            self._write_log()
            self.running[rows] = False
            self.log.close(rows, self.episode[rows], self.steps)
