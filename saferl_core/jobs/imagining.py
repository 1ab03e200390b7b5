"""Short episodes of the learner in the twin, from real states (Janner et al., 2019)."""

import numpy as np
import torch

from saferl_core.common.errors import warn
from saferl_core.config.params import Params
from saferl_core.datasets.history import beside_history
from saferl_core.datasets.margins import broke_a_limit
from saferl_core.datasets.replay import Replay
from saferl_core.envs.actuators import ActuatedEnvs
from saferl_core.envs.violations import RuledEnvs
from saferl_core.learners.experience import IMAGINED_ENVS
from saferl_core.nn.descent import Diagnostics
from saferl_core.rollout.actors import Actor
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.seeds import Purpose
from saferl_core.safety.twin.dynamics import Dynamics
from saferl_core.safety.twin.refits import Refits
from saferl_core.safety.twin.simulator import TwinEnvs

_EVERY, _STEPS = 200, 30  # real steps between two rounds, and the length of each
_POOR_REWARD = 0.5


class Imagining:
    """Each episode has its own actuators, so the agent learns to tolerate what its shield does.

    A twin that is too poor to trust is not played in.
    """

    resumable = ("reward", "reward_fitted_at", "played_at")

    def __init__(
        self,
        params: Params,
        refits: Refits,
        real: Replay,
        imagined: Replay,
        rng: np.random.Generator,
    ) -> None:
        self._env, self._settings, self._rng = params.env, params.critic.twin, rng
        self._refits, self._real, self._imagined = refits, real, imagined
        twin = refits.twin
        self._task, device = twin.spec.task, twin.base.device
        causes = self._task.input_size + self._task.actions.size
        self.reward = Dynamics(causes, 1, twin.spec.members, keeps_slope=False).to(device)
        self.reward_fitted_at = self.played_at = -_EVERY

    def catch_up(self, actor: Actor) -> Diagnostics:
        if refitted := self.reward_fitted_at < self._refits.fitted_at:
            self._fit_reward()
        error = self.reward.relative_error.item()
        if self._refits.twin.doubts() or error > _POOR_REWARD:
            self._imagined.clear()
            if refitted and error > _POOR_REWARD:
                warn(
                    f"Observation and action leave {error:.0%} of the reward's spread unexplained, "
                    "so until the next refit the agent learns from real steps alone."
                )
        elif refitted or self._real.added >= self.played_at + _EVERY:
            self._play(actor)
        return {"twin_reward_error": error} if refitted else {}

    def _fit_reward(self) -> None:
        twin, steps = self._refits.twin, self._real.table[: len(self._real)]
        obs = twin.tensor(steps.obs[:, : self._task.obs_size])
        causes = torch.cat([obs, twin.actions_of(steps)], 1)
        self.reward.fit(causes, twin.tensor(steps.reward[:, None]), self._settings.dynamics_updates)
        self.reward_fitted_at = self._real.added

    def _play(self, actor: Actor) -> None:
        task, settings, rng = self._task, self._settings, self._rng
        steps = self._real.table[: len(self._real)]
        starts = steps.obs[~broke_a_limit(task, steps.obs, {}), : task.obs_size]
        envs = ActuatedEnvs(
            RuledEnvs(
                TwinEnvs(self._refits.twin, starts, task, IMAGINED_ENVS, self.reward), self._env
            ),
            1 + settings.gain_error * rng.integers(-1, 2, IMAGINED_ENVS),
            rng.integers(settings.delay + 1, size=IMAGINED_ENVS),
        )
        collector = Collector(envs, int(rng.integers(2**32)), Purpose.TRAINING)
        for _ in range(_STEPS):
            step = collector.step(actor)
            self._imagined.add(collector.rows, beside_history(task, step, collector.shown.history))
        self._imagined.truncate_open_episodes()
        self.played_at = self._real.added
