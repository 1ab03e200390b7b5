"""What the stages ask of a source of shields."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import save_agent
from saferl_core.common.task import Task
from saferl_core.datasets.replay import Replay
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.compute import Compute
from saferl_core.nn.critics import CriticSpec
from saferl_core.nn.optimizers import Diagnostics
from saferl_core.nn.specs import network_spec, quantile_spec
from saferl_core.runtime.job import Curve, Job
from saferl_core.safety.settings import CriticSettings, PretrainSettings, RecoverySettings


@dataclass(frozen=True)
class SourceConfig:
    """What a source is built from."""

    task: Task
    critic: CriticSettings
    recovery: RecoverySettings | None  # if the method has a recovery policy
    seed: int
    compute: Compute
    shield_type: Literal["recovery", "blend", "filter"] = "recovery"  # that it will be used with
    learner: Any = None  # the `SafetyCritic` class of a source that learns from crashes
    simulated: Transitions | None = None  # steps in the owner's simulator


@dataclass(frozen=True)
class Online:
    """The run that a refitter joins."""

    agent: Agent
    replay: Replay
    offline: Callable[[], Transitions]  # read only if it is needed
    pretrained: Path  # the folder that the first fit wrote
    rng: np.random.Generator
    critic_update_ratio: float
    recovery_update_ratio: float
    observation_noise: float
    steps: int
    refit_lag: int


class Refitter(Protocol):
    """Keeps the agent's safety model in step with what it meets."""

    resumable: tuple[str, ...]

    def catch_up(self, steps: int) -> Diagnostics:
        """Do what is owed after `steps` steps beyond the warm-up."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Write what it has beside the shield. Returns figures for the stage's record."""


class ShieldSource(Protocol):
    def pretrain(
        self, settings: PretrainSettings, data: Transitions, held_out: Transitions | None = None
    ) -> "SafetyJob":
        """`held_out` are logs that it may be tested on, and then learn from."""

    def refitter(self, run: Online) -> Refitter | None: ...


class SafetyJob(Job):
    agent: Agent  # with the safety model alone

    def save(self, folder: Path) -> dict[str, Any]:
        save_agent(self.agent, folder / "safety.safetensors")
        return {}


class Untouched(SafetyJob):
    """A saved model that is used as it is."""

    resumable, unit, total, done = (), "fits", 0, 0

    def __init__(self, agent: Agent) -> None:
        self.agent, self.curve = agent, Curve(0)

    def advance(self) -> None:
        raise AssertionError("It is finished from the start.")


def risk_critic_spec(critic: CriticSettings) -> CriticSpec:
    return CriticSpec(
        signal="risk",
        network=network_spec(critic),
        ensemble=critic.ensemble,
        quantiles=quantile_spec(critic) if critic.type == "iqn" else None,
    )
