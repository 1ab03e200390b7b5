"""The `pretrain_critic_recovery` job."""

from pathlib import Path

from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.agent.critics import CriticSpec
from saferl_core.agent.encoders import EncoderSpec
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.shields import ShieldSpec
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.learning.batches import BalancedRows, Batch
from saferl_core.learning.descent import Diagnostics
from saferl_core.learning.safety import SafetyLearner
from saferl_core.settings.schema import NO_FILE, Params
from saferl_core.training.hardware import device_for, uses_bfloat16
from saferl_core.training.offline import OfflineJob
from saferl_core.training.specs import network_spec, quantile_spec
from saferl_core.training.warm_start import saved_in_place_of


def safety_spec(params: Params, task: Task) -> SafetySpec:
    critic, clones = params.critic, params.needs_recovery and params.recovery.fit == "clone"
    return SafetySpec(
        encoder=EncoderSpec.for_task(task, "safety", normalize=task.family != "navigation"),
        critic=CriticSpec(
            signal="risk",
            network=network_spec(critic),
            ensemble=critic.ensemble,
            quantiles=quantile_spec(critic) if critic.type == "iqn" else None,
        ),
        recovery=params.recovery.policy if params.needs_recovery else None,
        has_value=critic.backup == "insample" or clones,
    )


class Pretraining(OfflineJob):
    def __init__(self, params: Params, task: Task, data: Transitions) -> None:
        settings, critic = params.pretrain, params.critic
        if settings.updates and not data.violated.any():
            raise SaferlError(
                f"The {len(data):,} offline steps hold no violation, so a safety critic has "
                "nothing to learn from. Raise sample.steps or sample.hold, or set sample.files."
            )
        super().__init__(data, settings.updates, params.seed, uses_bfloat16(params, critic.width))
        self._batch_size, self._noise = critic.batch_size, settings.observation_noise
        self._rows = BalancedRows(data, critic.violation_share, self.rng)
        model = SafetyModel(task.actions, safety_spec(params, task))
        if settings.warm_start != NO_FILE:
            model = saved_in_place_of(model, Path(settings.warm_start), task)
        self.agent = Agent(task, safety=model).to(device_for(params))
        if settings.warm_start == NO_FILE:
            model.encoder.observe(typical := self.observations())
            model.encoder.confine(typical, self.observations(data.violated))
        shield = ShieldSpec(type="recovery", threshold=settings.threshold)
        guarded = Agent(task, safety=model, shield=shield).to(self.agent.device)

        def untrained(obs: Tensor) -> Tensor:
            """No task policy exists yet. It will start out random, so that stands in for it."""
            return self.agent.codec.uniform(len(obs))

        self.learner = SafetyLearner(
            model, critic, params.recovery, untrained, lambda o: guarded.guard(o, untrained(o))[0]
        )

    def update(self, pace: float) -> Diagnostics:
        batch = Batch(self.data, self._rows.draw(self._batch_size), self.agent.codec, self._noise)
        return self.learner.update_critic(batch, pace) | self.learner.update_recovery(batch, pace)
