"""Offline IQL, with the periodic evaluation and the snapshots that online training has."""

from pathlib import Path

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import save_agent
from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.envs.interface import Envs
from saferl_core.learners.iql.job import OfflineIql
from saferl_core.training.compute import compute_of
from saferl_core.training.milestones import Milestones


class OfflineTraining(OfflineIql):
    """It is evaluated and kept as it would be deployed, under the shield of `guarded`."""

    resumable = (*OfflineIql.resumable, "milestones")

    def __init__(
        self,
        params: Params,
        task: Task,
        data: TransitionsWithPast,
        guarded: Agent | None,
        envs: Envs | None,
    ) -> None:
        learner, limit = params.part("iql.learner"), params.penalty.cost_limit
        super().__init__(params.iql, task, data, params.seed, compute_of(params), learner, limit)
        deployed = (
            guarded.to(self.device).with_task_policy(self.agent.task_policy)
            if guarded
            else self.agent
        )
        self.milestones = Milestones(deployed, envs, params.iql, self.total, params.seed)

    def advance(self) -> None:
        super().advance()
        if validation := self.milestones.reach(self.done):
            if not self.curve.points or self.curve.points[-1]["step"] != self.done:
                self.curve.mark(self.done)
            self.curve.points[-1] |= validation

    def save(self, folder: Path) -> None:
        save_agent(self.agent, folder / "agent.safetensors")
        self.milestones.save(folder / "checkpoints")
