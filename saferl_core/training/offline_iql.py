"""The `offline_iql` job."""

from saferl_core.agent.agent import Agent, Pilot, PilotSpec
from saferl_core.agent.critics import Critic, CriticSpec
from saferl_core.agent.encoders import EncoderSpec
from saferl_core.agent.networks import Perceptron
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.learning.batches import Batch
from saferl_core.learning.descent import Diagnostics
from saferl_core.learning.iql import Iql
from saferl_core.settings.schema import Params
from saferl_core.training.hardware import device_for, uses_bfloat16
from saferl_core.training.offline import OfflineJob
from saferl_core.training.specs import network_spec


class OfflineIql(OfflineJob):
    def __init__(self, params: Params, task: Task, data: Transitions) -> None:
        settings, device = params.iql, device_for(params)
        super().__init__(data, settings.updates, params.seed, uses_bfloat16(params, settings.width))
        self._batch_size, network = settings.batch_size, network_spec(settings)
        encoder = EncoderSpec.for_task(task, "task", normalize=task.family != "navigation")
        pilot = Pilot(task.actions, PilotSpec(encoder=encoder, kind="gaussian", network=network))
        self.agent = Agent(task, pilot).to(device)
        pilot.encoder.observe(self.observations())
        size = pilot.encoder.size
        critic = Critic(size, task.actions, CriticSpec(signal="reward", network=network))
        self.learner = Iql(
            pilot, critic.to(device), Perceptron(size, 1, network).to(device), settings
        )

    def update(self, pace: float) -> Diagnostics:
        rows = self.rng.integers(len(self.data), size=self._batch_size)
        return self.learner.update(Batch(self.data, rows, self.agent.codec), pace)
