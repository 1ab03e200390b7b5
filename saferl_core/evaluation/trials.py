"""Playing agents on the evaluation episodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from saferl_core.agent.agent import Agent
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.actuators import ActuatedEnvs
from saferl_core.envs.backends import backend_of
from saferl_core.envs.interface import Envs
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.violations import RuledEnvs
from saferl_core.evaluation.settings import EvaluateSettings
from saferl_core.evaluation.statistics import Figures, summarise
from saferl_core.rollout import actors
from saferl_core.rollout.episodes import Episodes
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose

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
    counter: StepCounter
    twin: Callable[[Task, int], Envs] | None = None  # of a real machine, this many times
    imagined: bool = False
    actuators: tuple[float, int] | None = None  # their gain and delay

    def harmless(self) -> "Bench":
        """Where anything may be tried: here, or in the twin of a real machine."""
        return replace(self, imagined=self.twin is not None)

    @property
    def is_the_machine(self) -> bool:
        return self.task.real and not self.imagined

    def block_size(self, episodes: int) -> int:
        """Of this many, how many are played and kept together."""
        return episodes if self.imagined else 1 if self.task.real else backend_of(self.task).batch

    def envs(self, episodes: int, render: bool = False) -> Envs:
        if self.imagined:
            assert self.twin is not None
            envs: Envs = RuledEnvs(self.twin(self.task, episodes), self.env)
        else:
            count = min(episodes, self.block_size(episodes))
            keys = self.settings.info_keys
            envs = make_envs(self.task, self.env, count, self.workers, keys, render, self.counter)
        return ActuatedEnvs(envs, *self.actuators) if self.actuators else envs

    def disturbed(self, actor: actors.Actor, first: int = 0, **noise: float) -> actors.Actor:
        levels = {name: getattr(self.settings, name) for name in NOISE_LEVELS} | noise
        rng = np.random.default_rng([self.seed, Purpose.EVALUATION, first])
        return actors.noisy(actor, self.task.actions, rng, **levels)

    def play(
        self,
        envs: Envs,
        actor: actors.Actor,
        episodes: int,
        purpose: Purpose = Purpose.EVALUATION,
        watch: Callable[[Transitions], None] = lambda _: None,
        noise: dict[str, float] | None = None,
        first: int = 0,
    ) -> Episodes:
        keys = () if self.imagined else self.settings.info_keys
        disturbed = self.disturbed(actor, first, **noise or {})
        return play(envs, disturbed, episodes, self.seed, purpose, keys, watch, first)

    def summarise(self, episodes: Episodes) -> Figures:
        figures = summarise(episodes, self.task, self.settings.cost_limit)
        if self.settings.exploration:
            figures["exploration"] = True
        if self.settings.cost_limit is not None:
            figures["cost_limit"] = self.settings.cost_limit
        if not self.imagined:
            return figures
        unknown = [name for name in figures if name.startswith("return")]  # a twin has no reward
        return figures | dict.fromkeys(unknown) | {"source": "twin"}

    def stress_driver(self, environments: int, first: int = 0) -> actors.Actor:
        hold = backend_of(self.task).random_action_hold
        rng = np.random.default_rng([self.seed, Purpose.STRESS, first])
        return actors.StressActor(self.task.actions, environments, hold, rng, first)
