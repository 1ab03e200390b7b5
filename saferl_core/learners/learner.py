"""The base of every online learner."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from saferl_core.agent.agent import Agent, Pilot, PilotSpec
from saferl_core.agent.warm_start import saved_in_place_of
from saferl_core.common.errors import SaferlError
from saferl_core.common.plugin import Plugin
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.experience import Experience
from saferl_core.learners.imitation import clone
from saferl_core.nn.batches import Batch
from saferl_core.nn.descent import Diagnostics
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.networks import bfloat16_products
from saferl_core.nn.policies import PolicyKind
from saferl_core.nn.specs import network_spec
from saferl_core.rollout.actors import Decision, View, task_actor


class Learner(Plugin):
    """Updates are owed by the step, so their number does not depend on `online.envs`. A direct
    subclass writes `update`, and reads the `sac` section for its networks and its update ratio."""

    kind = "sac"
    is_off_policy = False  # so that another may drive in its place
    resumable: tuple[str, ...] = ("updates",)

    def __init__(self, settings: Any, experience: Experience) -> None:
        task, online, hardware = experience.task, experience.settings, experience.hardware
        self.settings, self.experience, self.penalty = settings, experience, experience.penalty
        self.network = network_spec(settings, getattr(settings, "noisy_layers", False))
        encoder = EncoderSpec.for_task(task, "task", online.normalize_observations)
        spec = PilotSpec(encoder=encoder, kind=self.policy_kind(), network=self.network)
        self.pilot = Pilot(task.actions, spec)
        if online.warm_start != NO_FILE:
            self.pilot = saved_in_place_of(self.pilot, Path(online.warm_start), task)
        self._agent = Agent(task, self.pilot).to(hardware.device)
        self.policy, self.encoder = self.pilot.policy, self.pilot.encoder
        self._actor_with_noise = task_actor(self._agent, exploration=1.0)
        self._bfloat16 = hardware.uses_bfloat16(self.network.width)
        self.updates = 0

    @property
    def episode_costs(self) -> list[float]:
        return self.penalty.episode_costs

    def policy_kind(self) -> PolicyKind:
        return "squashed"

    def act(self, view: View) -> Decision:
        """A proposal, with exploration. The loop adds warm-up, shield and noise."""
        return self._actor_with_noise(view)

    def imitate(self, first: Transitions) -> None:
        """Begin as a copy of whoever drove these steps, and explore no more than they did."""
        clone(self._agent, first)

    def observe(self, envs: np.ndarray, steps: Transitions) -> None:
        self.experience.add(envs, steps)
        self.encoder.observe(self._agent.tensor(steps.obs))

    def catch_up(self, steps: int, progress: float) -> list[Diagnostics]:
        """Make the updates that are owed after `steps` steps beyond the warm-up."""
        with bfloat16_products(self._bfloat16):
            found = []
            while self.updates < self.updates_due(steps):
                diagnostics = self.update(progress) or {}
                found.append(diagnostics | self.take_notes() | self.penalty.take_notes())
                self.updates += 1
            return found

    def updates_due(self, steps: int) -> int:
        return int(steps * self.settings.update_ratio)

    def draw(self, count: int) -> tuple[Batch, Tensor]:
        """Random steps of the replay, and their rewards after any scaling and penalty."""
        rows = self.experience.replay.draw(count)
        return self.experience.batch(rows), self.experience.rewards(rows)

    def update(self, progress: float) -> Diagnostics | None:
        """`progress` is the share of the run that is over."""
        raise SaferlError(f"{type(self).__name__} needs a method update(self, progress).")
