"""Keeping the safety model in step with the task policy while that learns."""

import numpy as np
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.datasets.transitions import Transitions
from saferl_core.learning.batches import BalancedRows, Batch
from saferl_core.learning.descent import Diagnostics
from saferl_core.learning.replay import Replay
from saferl_core.learning.safety import SafetyLearner
from saferl_core.settings.schema import Params

_PACE = 0.3  # of the pretraining rate: the shield is in use while it changes


class FineTuning:
    """Half of each batch is offline data, or a safe learner would forget what a crash is."""

    resumable = ("critic_updates", "recovery_updates", "_learner")

    def __init__(
        self,
        params: Params,
        agent: Agent,
        replay: Replay,
        offline: Transitions,
        rng: np.random.Generator,
    ) -> None:
        pilot, self._params = agent.pilot, params
        assert pilot is not None and agent.safety is not None
        self._codec, self._replay, self._offline = agent.codec, replay, offline
        self._offline_rows = BalancedRows(offline, params.critic.violation_share, rng)
        self.critic_updates = self.recovery_updates = 0

        def propose(obs: Tensor) -> Tensor:
            return pilot.act(obs, exploration=1.0)

        self._learner = SafetyLearner(
            agent.safety,
            params.critic,
            params.recovery,
            propose,
            lambda obs: agent.guard(obs, propose(obs), exploring=True)[0],
        )

    def catch_up(self, steps: int) -> Diagnostics:
        online = self._params.online
        diagnostics: Diagnostics = {}
        while self.critic_updates < int(steps * online.critic_update_ratio):
            diagnostics |= self._learner.update_critic(self._batch(), _PACE)
            self.critic_updates += 1
        while self.recovery_updates < int(steps * online.recovery_update_ratio):
            diagnostics |= self._learner.update_recovery(self._batch(), _PACE)
            self.recovery_updates += 1
        return diagnostics

    def _batch(self) -> Batch:
        size = self._params.critic.batch_size
        old = [self._offline[self._offline_rows.draw(size // 2)]] if len(self._offline) else []
        new = self._replay.table[self._replay.draw(size - size // 2 * len(old))]
        table = Transitions.concatenate([new, *old])
        return Batch(table, np.arange(size), self._codec, self._params.online.observation_noise)
