"""Fitting the safety critic and the recovery policy to offline data."""

from pathlib import Path

import numpy as np
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.shields import ShieldSpec
from saferl_core.agent.warm_start import saved_in_place_of, saved_safety
from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import is_scaled
from saferl_core.nn.batches import BalancedRows, Batch
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.offline import OfflineJob
from saferl_core.nn.optimizers import Diagnostics
from saferl_core.rollout.transforms import steps_until
from saferl_core.safety.settings import PretrainSettings
from saferl_core.safety.source import SafetyJob, SourceConfig, risk_critic_spec

_RUN_UP = 50  # steps: about the horizon of the default discount


def safety_spec(config: SourceConfig) -> SafetySpec:
    task, critic, recovery = config.task, config.critic, config.recovery
    clones = recovery is not None and recovery.fit == "clone"
    return SafetySpec(
        encoder=EncoderSpec.for_task(task, "safety", normalize=not is_scaled(task)),
        critic=risk_critic_spec(critic),
        recovery=recovery.policy if recovery else None,
        has_value=critic.backup == "insample" or clones,
    )


def _run_ups(data: Transitions) -> np.ndarray:
    """Which rows lie shortly before a violation."""
    order, near = data.episode_order(), np.zeros(len(data), bool)
    near[order] = steps_until(data.episode[order], data.step[order], data.violated[order]) < _RUN_UP
    return near


class Pretraining(OfflineJob[Transitions], SafetyJob):
    def __init__(self, config: SourceConfig, settings: PretrainSettings, data: Transitions) -> None:
        task, critic = config.task, config.critic
        blind = not data.violated.any()
        if settings.updates and blind:
            found = f"The {len(data):,} offline steps hold no violation"
            if not critic.learns_online or not len(data):
                raise SaferlError(
                    f"{found}, so a safety critic has nothing to learn from. Raise sample.steps or "
                    "sample.hold, or set sample.files, env.limits or critic.learns_online."
                )
            first = "near misses" if critic.berth else "some"
            warn(f"{found}, so the shield protects nothing until training has met {first}.")
        super().__init__(data, settings.updates, config.seed, config.compute)
        self._batch_size, self._noise = critic.batch_size, settings.observation_noise
        self._rows = BalancedRows(data, critic.violation_share, self.rng)
        model = SafetyModel(task.actions, safety_spec(config))
        if settings.warm_start != NO_FILE:
            saved_safety(Path(settings.warm_start), task, "crashes")
            model = saved_in_place_of(model, Path(settings.warm_start), task)
        self.agent = Agent(task, safety=model).to(self.device)
        if settings.warm_start == NO_FILE:
            typical = self.observations()
            # An episode that runs off to where it is safe would stretch the scale, until the last
            # steps before a limit all looked alike.
            has_a_scale = model.encoder.moments is not None and not blind
            model.encoder.observe(self.observations(_run_ups(data)) if has_a_scale else typical)
            model.encoder.confine(typical, typical if blind else self.observations(data.violated))
        shield = ShieldSpec(type="recovery", threshold=settings.threshold)
        guarded = Agent(task, safety=model, shield=shield).to(self.agent.device)

        def untrained(obs: Tensor) -> Tensor:
            """No task policy exists yet. It will start out random, so that stands in for it."""
            return self.agent.codec.uniform(len(obs))

        self.learner = config.learner(
            model,
            critic,
            config.recovery,
            untrained,
            lambda o: guarded.guard(o, untrained(o))[0],
            task,
            config.compute,
            settings.updates,
        )

    def update(self, lr_factor: float) -> Diagnostics:
        batch = Batch(self.data, self._rows.draw(self._batch_size), self.agent.codec, self._noise)
        diagnostics = self.learner.update_critic(batch, lr_factor)
        return diagnostics | self.learner.update_recovery(batch, lr_factor)
