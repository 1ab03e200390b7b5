"""The base of every online learner."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from saferl_core.agent.agent import Agent, TaskPolicy, TaskPolicySpec
from saferl_core.agent.warm_start import saved_in_place_of
from saferl_core.common.errors import SaferlError
from saferl_core.common.plugin import Plugin, is_overridden_by_the_user
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.envs.settings import EnvSettings
from saferl_core.learners.experience import Experience
from saferl_core.learners.imitation import clone
from saferl_core.nn.batches import Batch
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.optimizers import Diagnostics
from saferl_core.nn.policies import PolicyKind
from saferl_core.nn.specs import network_spec
from saferl_core.nn.trainer import Trainer
from saferl_core.rollout.actors import Decision, View, task_actor
from saferl_core.safety.twin.refits import Refits


class Problem(NamedTuple):
    """What a user's networks and losses need to know of the task."""

    features: int  # inputs of a network
    actions: int  # entries of an encoded action
    discount: float
    cost_limit: float  # of an episode
    episode_steps: int  # at most


class Learner(Plugin):
    """Updates are owed by the step, so their number does not depend on `online.envs`. A direct
    subclass writes `update`, and reads the `sac` section for its networks and its update ratio."""

    kind = "sac"
    is_off_policy = False  # so that another may drive in its place
    has_multiplier = True  # it weighs cost by that of a `CostLimit`
    fixed = ("task_policy", "policy", "encoder", "penalty", "experience", "trainer")
    resumable: tuple[str, ...] = ("updates", "trainer")

    def __init__(self, settings: Any, experience: Experience) -> None:
        task, online, compute = experience.task, experience.settings, experience.compute
        self.settings, self.experience, self.penalty = settings, experience, experience.penalty
        self.network = network_spec(settings, getattr(settings, "noisy_layers", False))
        encoder = EncoderSpec.for_task(task, "task", online.normalize_observations)
        spec = TaskPolicySpec(encoder=encoder, kind=self.policy_kind(), network=self.network)
        task_policy = TaskPolicy(task.actions, spec)
        if online.warm_start != NO_FILE:
            task_policy = saved_in_place_of(task_policy, Path(online.warm_start), task)
        self.task_policy = task_policy
        self._agent = Agent(task, self.task_policy).to(compute.device)
        self.policy, self.encoder = self.task_policy.policy, self.task_policy.encoder
        self._actor_with_noise = task_actor(self._agent, exploration=1.0)
        self.updates = 0
        self.problem = Problem(
            features=self.encoder.size,
            actions=self._agent.codec.size,
            discount=experience.discount,
            cost_limit=self.penalty.settings.cost_limit,
            episode_steps=task.max_episode_steps,
        )
        owners: list[Plugin] = [self]
        if is_overridden_by_the_user(type(self.penalty), "on_actor"):
            owners.append(self.penalty)
        self.trainer = Trainer(compute, self.network.width, self._gradient_steps(), owners)
        self.trainer.varying.append((self.penalty, "multiplier"))

    @property
    def episode_costs(self) -> list[float]:
        return self.penalty.episode_costs

    def policy_kind(self) -> PolicyKind:
        return "squashed"

    def act(self, view: View) -> Decision:
        """A proposal, with exploration. The loop adds warm-up, shield and noise."""
        return self._actor_with_noise(view)

    def imitate(self, first: TransitionsWithPast) -> None:
        """Begin as a copy of whoever drove these steps, and explore no more than they did."""
        clone(self._agent, first)

    def meet_the_twin(
        self, refits: Refits, shielded: Agent, env: EnvSettings, from_logs: bool
    ) -> None:
        """Before the first step of a run whose shield has a twin, which a learner may train in."""

    def own_figures(self) -> dict[str, int]:
        """Figures of its own, for the stage's record."""
        return {}

    def observe(self, envs: np.ndarray, steps: TransitionsWithPast) -> None:
        self.experience.add(envs, steps)
        self.encoder.observe(self._agent.tensor(steps.obs))

    def catch_up(self, steps: int, progress: float) -> list[Diagnostics]:
        """Make the updates that are owed after `steps` steps beyond the warm-up."""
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

    def _gradient_steps(self) -> int:
        """Of the whole run, which decide whether compiling pays."""
        return int(self.experience.settings.steps * self.settings.update_ratio)
