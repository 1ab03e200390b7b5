"""IQL as a job."""

from dataclasses import replace
from pathlib import Path

import torch

from saferl_core.agent.agent import Agent, Pilot, PilotSpec
from saferl_core.agent.warm_start import saved_in_place_of
from saferl_core.common.settings import NO_FILE
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import is_scaled
from saferl_core.learners.iql.learner import Iql
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.learners.rewards import RewardScale
from saferl_core.nn.batches import Batch
from saferl_core.nn.descent import Diagnostics
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.hardware import Hardware
from saferl_core.nn.offline import OfflineJob
from saferl_core.nn.specs import network_spec


class OfflineIql(OfflineJob):
    def __init__(
        self,
        settings: IqlSettings,
        task: Task,
        data: Transitions,
        seed: int,
        hardware: Hardware,
        learner: type[Iql],
        cost_limit: float,
    ) -> None:
        if settings.reward_scale is None:
            columns = (data.reward, data.terminated, data.violated)
            scale = RewardScale(data, settings.discount)
            data = replace(
                data, reward=scale.scaled(*(torch.tensor(c).float() for c in columns)).numpy()
            )
        super().__init__(data, settings.updates, seed, hardware, settings.width)
        device = self.device
        self._batch_size, network = settings.batch_size, network_spec(settings)
        encoder = EncoderSpec.for_task(task, "task", normalize=not is_scaled(task))
        pilot = Pilot(task.actions, PilotSpec(encoder=encoder, kind="gaussian", network=network))
        if settings.warm_start != NO_FILE:
            pilot = saved_in_place_of(pilot, Path(settings.warm_start), task)
        self.agent = Agent(task, pilot).to(device)
        if settings.warm_start == NO_FILE:
            pilot.encoder.observe(self.observations())
        self.learner = learner(pilot, task, settings, cost_limit)
        self.data = self.learner.select(self.data)

    def update(self, pace: float) -> Diagnostics:
        rows = self.rng.integers(len(self.data), size=self._batch_size)
        diagnostics = self.learner.update(Batch(self.data, rows, self.agent.codec), pace)
        return diagnostics | self.learner.take_notes()
