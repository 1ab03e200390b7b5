"""What the online loop asks of a task learner, and the part of that which all of them share."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Protocol

import numpy as np

from saferl_core.agent.agent import Agent, Pilot, PilotSpec
from saferl_core.agent.warm_start import saved_in_place_of
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.experience import Experience
from saferl_core.learners.imitation import clone
from saferl_core.learners.probation import Probation
from saferl_core.nn.descent import Diagnostics
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.networks import NetworkSpec, bfloat16_products
from saferl_core.nn.policies import PolicyKind
from saferl_core.rollout.actors import Decision, View, task_actor


class Learner(Protocol):
    """Built from its own keys of params.yaml and the `Experience`."""

    resumable: tuple[str, ...]
    pilot: Pilot
    updates: int

    def act(self, view: View) -> Decision:
        """A proposal, with exploration. The loop adds warm-up, shield and noise."""

    def imitate(self, first: Transitions) -> Probation | None:
        """Begin as a copy of whoever drove these steps, and explore no more than they did. A
        learner that can learn from another's steps returns who should drive in its place."""

    def observe(self, envs: np.ndarray, steps: Transitions) -> None: ...

    def catch_up(self, steps: int, progress: float) -> list[Diagnostics]:
        """Make the updates that are owed after `steps` steps beyond the warm-up."""


class ReplayLearner(ABC):
    """Updates are owed by the step, so their number does not depend on `online.envs`."""

    resumable: tuple[str, ...] = ("updates",)

    def __init__(self, experience: Experience, kind: PolicyKind, network: NetworkSpec) -> None:
        task, online, hardware = experience.task, experience.settings, experience.hardware
        encoder = EncoderSpec.for_task(task, "task", online.normalize_observations)
        self.pilot = Pilot(task.actions, PilotSpec(encoder=encoder, kind=kind, network=network))
        if online.warm_start != NO_FILE:
            self.pilot = saved_in_place_of(self.pilot, Path(online.warm_start), task)
        self._agent, self._experience = Agent(task, self.pilot).to(hardware.device), experience
        self._actor_with_noise = task_actor(self._agent, exploration=1.0)
        self._bfloat16 = hardware.uses_bfloat16(network.width)
        self.updates = 0

    def act(self, view: View) -> Decision:
        return self._actor_with_noise(view)

    def imitate(self, first: Transitions) -> Probation | None:
        clone(self._agent, first)
        return None

    def observe(self, envs: np.ndarray, steps: Transitions) -> None:
        self._experience.add(envs, steps)
        self.pilot.encoder.observe(self._agent.tensor(steps.obs))

    def catch_up(self, steps: int, progress: float) -> list[Diagnostics]:
        with bfloat16_products(self._bfloat16):
            found = []
            while self.updates < self.updates_due(steps):
                found.append(self.update(progress))
                self.updates += 1
            return found

    @abstractmethod
    def updates_due(self, steps: int) -> int: ...

    @abstractmethod
    def update(self, progress: float) -> Diagnostics: ...
