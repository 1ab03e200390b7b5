"""Playing random or saved policies, and keeping the steps that matter."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from saferl_core.agent.storage import read_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.datasets.npz import write_npz
from saferl_core.datasets.parquet import Header, write_transitions
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import Envs
from saferl_core.rollout import actors
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.seeds import Purpose
from saferl_core.rollout.settings import FRAME_SIZE, SampleSettings
from saferl_core.rollout.transforms import (
    last_rows,
    steps_until,
    time_major,
    with_absorbing_states,
)
from saferl_core.runtime.job import Curve, Job

# Fresh steps are sifted at whichever comes first, which bounds their memory.
_CHUNK_ROWS = 250_000
_CHUNK_STEPS = 500


class Sampling(Job):
    resumable = ("rng", "collector", "_actors", "kept", "_undecided", "_fresh", "curve")
    unit = "steps"

    def __init__(self, envs: Envs, settings: SampleSettings, seed: int) -> None:
        self._task, self._settings = envs.task, settings
        self.total, self.curve = settings.steps, Curve(settings.steps)
        self.rng = np.random.default_rng([seed, Purpose.SAMPLING])
        limit = min(filter(None, (settings.horizon, settings.episode_limit)), default=None)
        self.collector = Collector(
            envs, seed, Purpose.SAMPLING, limit, frame_size=FRAME_SIZE * settings.frames
        )
        self.collector.quota = settings.episodes
        self._actors: list[actors.Actor] = []  # those with a state of their own
        self._actor = actors.noisy(
            self._source(envs.count), self._task.actions, self.rng, 0, settings.action_noise
        )
        self.kept: list[Transitions] = []
        self._undecided: list[Transitions] = []  # rows that a coming violation may yet claim
        self._fresh: list[Transitions] = []

    @property
    def done(self) -> int:
        return self.collector.steps

    @property
    def finished(self) -> bool:
        enough = self.collector.log.violations >= (self._settings.violations or np.inf)
        return enough or self.collector.exhausted or super().finished

    def advance(self) -> None:
        self._fresh.append(self.collector.step(self._actor, at_most=self.total - self.done))
        self.collector.require_a_safe_step()
        full = len(self._fresh) >= min(_CHUNK_STEPS, _CHUNK_ROWS / self.collector.envs.count)
        if full or self.finished:
            self._sift(closing=self.finished)
        if self.curve.due(self.done):
            self.curve.mark(self.done, {"violations": self.collector.log.violations})

    def after_restore(self) -> None:
        if not self.collector.envs.resumable:
            self._sift(closing=True)
            self.collector.abandon()

    def tables(self) -> Iterator[Transitions]:
        wanted, found = self._settings.violations or 0, self.collector.log.violations
        if found < wanted or (self._settings.last and not self._settings.keep_share and not found):
            raise SaferlError(
                f"Only {found} violations occurred in {self.done:,} steps of {self._task.id}. "
                "Raise sample.steps or sample.hold, ask for fewer, or check env.violation."
            )
        return (replace(table, extras={}) for table in self.kept)

    def write_extras(self, folder: Path) -> None:
        """The forms of the data that the pipeline does not read itself."""
        settings, header = self._settings, Header.of(self._task)
        if settings.frames:
            frames = (
                {"frame": t.extras["frame"], "episode": t.episode, "step": t.step}
                for t in self.kept
            )
            write_npz(folder / "frames.npz", header, frames)
        if settings.absorbing:
            wider = header.model_copy(update={"obs_size": header.obs_size + 1})
            tables = map(with_absorbing_states, self.tables())
            write_transitions(folder / "absorbing.parquet", wider, tables)
        if settings.horizon:
            batch = time_major(Transitions.concatenate(self.kept), settings.horizon)
            write_npz(folder / "horizon.npz", header, [batch])

    def _source(self, envs: int) -> actors.Actor:
        settings, rng, made = self._settings, self.rng, self._actors
        if settings.actions in ("task", "recovery"):
            return _saved_policy(settings, self._task)
        made.append(actors.RandomActor(self._task.actions, envs, settings.hold, rng))
        if share := settings.feedback_share:
            made.append(actors.FeedbackActor(self._task, envs, rng))
            made.append(actors.MixedActor(made[0], made[1], share, envs, np.inf, rng))
        if settings.actions == "mixed":
            policy, share = _saved_policy(settings, self._task), settings.random_share
            made.append(actors.MixedActor(policy, made[-1], share, envs, settings.hold, rng))
        return made[-1]

    def _sift(self, closing: bool) -> None:
        """Keep the last steps before each violation, and a thin share of the others."""
        if not self._undecided + self._fresh:
            return
        table, last = Transitions.concatenate(self._undecided + self._fresh), self._settings.last
        order = table.episode_order()
        episode, step = table.episode[order], table.step[order]
        open_ends = last_rows(episode) & ~table.ended[order]
        if closing:
            table.truncated[order[open_ends]], open_ends[:] = True, False
        waiting = steps_until(episode, step, open_ends) < max(last, 1)
        keep = np.ones(len(table), bool)
        if last:
            keep = steps_until(episode, step, table.violated[order]) < last
            keep |= self.rng.random(len(table)) < self._settings.keep_share
        self.kept.append(table[order[keep & ~waiting]])
        self._undecided, self._fresh = [table[order[waiting]]], []


def _saved_policy(settings: SampleSettings, task: Task) -> actors.Actor:
    agent = read_agent(settings.model, task)
    can_recover = agent.safety is not None and agent.safety.recovery is not None
    if agent.task_policy is not None and settings.actions != "recovery":
        return actors.task_actor(agent, settings.exploration)
    if can_recover and settings.actions != "task":
        return actors.recovery_actor(agent, settings.exploration)
    raise SaferlError(
        f"sample.actions is {settings.actions}, but {settings.model} holds no such policy. "
        "Point sample.model at a file that does."
    )
