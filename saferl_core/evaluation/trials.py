"""Playing agents on the evaluation episodes."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from saferl_core.agent.agent import Agent
from saferl_core.common.task import Task
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import make_envs
from saferl_core.envs.interface import Envs
from saferl_core.envs.settings import EnvSettings
from saferl_core.evaluation.settings import EvaluateSettings
from saferl_core.evaluation.statistics import Figures, summarise
from saferl_core.rollout import actors
from saferl_core.rollout.episodes import Episodes
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.9)
NOISE_LEVELS = {"observation_noise": (0.01, 0.03, 0.1), "action_noise": (0.1, 0.3, 1.0)}


def deployed(agent: Agent) -> actors.Actor:
    return actors.shielded(actors.task_actor(agent), agent)


@dataclass(frozen=True)
class Bench:
    """Every agent meets the same episodes here, under the same noise."""

    task: Task
    env: EnvSettings
    settings: EvaluateSettings
    seed: int
    workers: int

    def envs(self, episodes: int, render: bool = False) -> Envs:
        count = min(episodes, backend_of(self.task).batch)
        keys = self.settings.info_keys
        return make_envs(self.task, self.env, count, self.workers, keys, render)

    def disturbed(self, actor: actors.Actor, **noise: float) -> actors.Actor:
        levels = {name: getattr(self.settings, name) for name in NOISE_LEVELS} | noise
        rng = np.random.default_rng([self.seed, Purpose.EVALUATION])
        return actors.noisy(actor, self.task.actions, rng, **levels)

    def play(self, envs: Envs, actor: actors.Actor, episodes: int, **noise: float) -> Episodes:
        seed, keys = self.seed, self.settings.info_keys
        return play(envs, self.disturbed(actor, **noise), episodes, seed, Purpose.EVALUATION, keys)

    def sensitivity(self, agent: Agent) -> Iterator[tuple[str, float, Figures]]:
        """(what was varied, its value, the figures), over thresholds and noise levels."""
        count, has_cost = self.settings.report_episodes, self.task.has_cost
        with self.envs(count) as envs:
            if (varied := copy.deepcopy(agent)).shield is not None:
                for varied.shield.threshold in THRESHOLDS:
                    played = self.play(envs, deployed(varied), count)
                    yield "threshold", varied.shield.threshold, summarise(played, has_cost)
            for kind, levels in NOISE_LEVELS.items():
                for level in levels:
                    played = self.play(envs, deployed(agent), count, **{kind: level})
                    yield kind, level, summarise(played, has_cost)
