"""IQL as a job."""

from dataclasses import replace
from pathlib import Path

import torch

from saferl_core.agent.agent import Agent, TaskPolicy, TaskPolicySpec
from saferl_core.agent.warm_start import saved_in_place_of
from saferl_core.common.settings import NO_FILE
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.envs.backends import is_scaled
from saferl_core.learners.iql.learner import Iql
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.learners.rewards import RewardScale
from saferl_core.nn.batches import Batch
from saferl_core.nn.compute import Compute
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.offline import OfflineJob
from saferl_core.nn.optimizers import Diagnostics
from saferl_core.nn.specs import network_spec


class OfflineIql(OfflineJob[TransitionsWithPast]):
    def __init__(
        self,
        settings: IqlSettings,
        task: Task,
        data: TransitionsWithPast,
        seed: int,
        compute: Compute,
        learner: type[Iql],
        cost_limit: float,
    ) -> None:
        data = replace(data, cost=task.counted(data.cost).astype(data.cost.dtype))
        if settings.reward_scale is None:
            columns = (data.reward, data.terminated, data.violated)
            scale = RewardScale(data, settings.discount)
            data = replace(
                data, reward=scale.scaled(*(torch.tensor(c).float() for c in columns)).numpy()
            )
        super().__init__(data, settings.updates, seed, compute)
        device = self.device
        self._batch_size, network = settings.batch_size, network_spec(settings)
        encoder = EncoderSpec.for_task(task, "task", normalize=not is_scaled(task))
        task_policy = TaskPolicy(
            task.actions, TaskPolicySpec(encoder=encoder, kind="gaussian", network=network)
        )
        if settings.warm_start != NO_FILE:
            task_policy = saved_in_place_of(task_policy, Path(settings.warm_start), task)
        self.agent = Agent(task, task_policy).to(device)
        if settings.warm_start == NO_FILE:
            task_policy.encoder.observe(self.observations())
        self.learner = learner(task_policy, task, settings, cost_limit, compute)
        self.data = self.learner.select(self.data)

    def update(self, lr_factor: float) -> Diagnostics:
        rows = self.rng.integers(len(self.data), size=self._batch_size)
        batch = Batch(self.data, rows, self.agent.codec)
        diagnostics = self.learner.trainer.run(self.learner.update, batch, lr_factor)
        return diagnostics | self.learner.take_notes()
