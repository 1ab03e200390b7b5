"""Any of our tasks as one ordinary Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from saferl_core.common.parsing import parse_as
from saferl_core.envs.contract import checked_rows
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import executable, within_reach
from saferl_core.rollout.factory import describe, make_envs

_ROW = np.zeros(1, int)


class SingleEnv(gymnasium.Env):
    def __init__(self, task_id: str, **env_params: Any) -> None:
        settings = parse_as(EnvSettings, {"id": task_id, **env_params}, "env.")
        self._task = task = describe(settings)
        self._envs, self._steps, actions = make_envs(task, settings, 1), 0, task.actions
        self.spec = (
            None
            if ":" in task_id
            else EnvSpec(
                task_id, f"{__name__}:SingleEnv", kwargs={"task_id": task_id, **env_params}
            )
        )
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (task.obs_size,))
        self.action_space = (
            gymnasium.spaces.Discrete(actions.choices, start=int(actions.low[0]))
            if actions.choices
            else gymnasium.spaces.Box(*np.array([actions.low, actions.high], np.float32))
        )
        if actions.whole:
            self.action_space = gymnasium.spaces.Box(
                *np.array([actions.low, actions.high], np.int64), dtype=np.int64
            )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._steps, self._last = 0, np.array([self._task.actions.at_reset], np.float32)
        return self._envs.reset(_ROW, self.np_random.integers(2**31, size=1))[0], {}

    def step(self, action: Any) -> Any:
        try:
            wanted = executable(
                self._task.actions, checked_rows(np.ravel(action), self._task, "action")
            )
        except BaseException:
            self._envs.end_episodes(_ROW)
            raise
        self._last = within_reach(self._task.actions, wanted, self._last)
        self._envs.start_step(_ROW, self._last)
        outcome = self._envs.finish_step()
        self._steps += 1
        truncated = outcome.truncated.item() or self._steps >= self._task.max_episode_steps
        if truncated or outcome.terminated.item():
            self._envs.end_episodes(_ROW)
        info = {"cost": outcome.cost.item()}
        return (
            outcome.next_obs[0],
            outcome.reward.item(),
            outcome.terminated.item(),
            truncated,
            info,
        )

    def close(self) -> None:
        self._envs.close()


def make_env(task_id: str, **env_params: Any) -> gymnasium.Env:
    """With flat observations, five-value steps and `info["cost"]`. Keywords are `env.*` params."""
    return SingleEnv(task_id, **env_params)
