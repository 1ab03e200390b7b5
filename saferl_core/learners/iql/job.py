"""IQL as a job."""

from saferl_core.agent.agent import Agent, Pilot, PilotSpec
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.learners.iql.learner import Iql
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.nn.batches import Batch
from saferl_core.nn.critics import Critic, CriticSpec
from saferl_core.nn.descent import Diagnostics
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.hardware import Hardware
from saferl_core.nn.networks import Perceptron
from saferl_core.nn.offline import OfflineJob
from saferl_core.nn.specs import network_spec


class OfflineIql(OfflineJob):
    def __init__(
        self, settings: IqlSettings, task: Task, data: Transitions, seed: int, hardware: Hardware
    ) -> None:
        super().__init__(data, settings.updates, seed, hardware, settings.width)
        device = self.device
        self._batch_size, network = settings.batch_size, network_spec(settings)
        encoder = EncoderSpec.for_task(task, "task", normalize=not backend_of(task).scales_features)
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
