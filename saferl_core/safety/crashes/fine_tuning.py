"""Keeping the safety model in step with the task policy while that learns."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from saferl_core.datasets.transitions import TransitionTable
from saferl_core.nn.batches import BalancedRows, Batch
from saferl_core.nn.optimizers import Diagnostics
from saferl_core.safety.crashes.learner import SafetyCritic
from saferl_core.safety.source import Online, SourceConfig

_LEAK = 0.05  # a state that was surely safe offline must still be able to become risky
_LR_FACTOR = 0.3  # of the pretraining rate: the shield is in use while it changes


class FineTuning:
    """Half of each batch is offline data, or a safe learner would forget what a crash is."""

    resumable: tuple[str, ...] = ("critic_updates", "recovery_updates", "_learner")

    def __init__(self, config: SourceConfig, run: Online) -> None:
        agent, task_policy = run.agent, run.agent.task_policy
        assert task_policy is not None and agent.safety is not None
        self._run, self._offline, self._batch_size = run, run.offline(), config.critic.batch_size
        self._offline_rows = BalancedRows(self._offline, config.critic.violation_share, run.rng)
        self._online_share = config.critic.violation_share if config.critic.learns_online else None
        self.critic_updates = self.recovery_updates = 0

        def propose(obs: Tensor) -> Tensor:
            return task_policy.act(obs, exploration=1.0)

        self._learner: SafetyCritic = config.learner(
            agent.safety,
            config.critic,
            config.recovery,
            propose,
            lambda obs: agent.guard(obs, propose(obs), exploring=True)[0],
            config.task,
            config.compute,
            int(run.steps * run.critic_update_ratio),
            _LEAK,
        )

    def catch_up(self, steps: int) -> Diagnostics:
        diagnostics: Diagnostics = {}
        while self.critic_updates < int(steps * self._run.critic_update_ratio):
            diagnostics |= self._learner.update_critic(self._batch(), _LR_FACTOR)
            self.critic_updates += 1
        while self.recovery_updates < int(steps * self._run.recovery_update_ratio):
            diagnostics |= self._learner.update_recovery(self._batch(), _LR_FACTOR)
            self.recovery_updates += 1
        return diagnostics

    def save(self, folder: Path) -> dict[str, Any]:
        return {}

    def _batch(self) -> Batch:
        run, size = self._run, self._batch_size
        old = [self._offline[self._offline_rows.draw(size // 2)]] if len(self._offline) else []
        new = run.replay.table[self._online_rows(size - size // 2 * len(old))]
        self._learner.model.encoder.widen(run.agent.tensor(new.obs[new.violated]))
        table = TransitionTable.concatenate([new, *old])
        return Batch(table, np.arange(size), run.agent.codec, run.observation_noise)

    def _online_rows(self, count: int) -> np.ndarray:
        """Where only training meets violations, they are too rare to be left to chance."""
        replay, share = self._run.replay, self._online_share
        rows = replay.draw(count)
        if share and len(bad := np.flatnonzero(replay.table.cost[: len(replay)] > 0)):
            wanted = max(1, round(share * count))
            rows[:wanted] = self._run.rng.choice(bad, wanted)
        return rows
