"""The shield alone, around anyone's agent."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from saferl_core.agent.storage import load_agent
from saferl_core.common.errors import SaferlError
from saferl_core.envs.spaces import describe_actions, describe_observations, flatten, native_action


class ShieldWrapper(gymnasium.Wrapper):
    """Replaces risky actions, and adds `intervened`, `risk` and `executed_action` to `info`.

    Put it directly around the environment: it needs raw observations and the task's own actions.
    """

    def __init__(
        self, env: gymnasium.Env, shield: str | Path, threshold: float | None = None
    ) -> None:
        super().__init__(env)
        self._agent = load_agent(shield)
        if self._agent.shield is None:
            raise SaferlError(
                f"{shield} holds no shield. Use data/train_online/shield.safetensors."
            )
        if threshold is not None:
            if not 0 <= threshold <= 1:
                raise SaferlError(f"threshold must lie between 0 and 1, and {threshold} does not.")
            self._agent.shield.threshold = threshold
        self._check_task(str(shield))
        self._obs: np.ndarray | None = None

    def reset(self, **arguments: Any) -> Any:
        obs, info = self.env.reset(**arguments)
        self._obs = flatten(self.env.observation_space, obs)
        return obs, info

    def step(self, action: Any) -> Any:
        if self._obs is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        agent = self._agent
        with torch.no_grad():
            # The critic knows only the task's own range, which is all that a motor can do anyway.
            wanted = agent.tensor(np.reshape(action, (1, -1))).clamp(
                agent.codec.low, agent.codec.high
            )
            encoded, risk, unsafe = agent.guard(
                agent.tensor(self._obs[None]), agent.codec.encode(wanted)
            )
        if intervened := bool(unsafe):
            action = native_action(self.env.action_space, agent.codec.decode(encoded)[0].numpy())
        obs, *middle, info = self.env.step(action)
        self._obs = flatten(self.env.observation_space, obs)
        added = {"intervened": intervened, "risk": float(risk), "executed_action": action}
        return obs, *middle, info | added

    def _check_task(self, shield: str) -> None:
        ours, env = self._agent.task, self.env
        parts, space = describe_observations(env.observation_space), env.action_space
        unbounded = isinstance(space, gymnasium.spaces.Box) and not space.is_bounded()
        same_size = sum(part.size for part in parts) == ours.obs_size
        # A bare environment has no name, and one made by `module:callable` may go by another.
        name = env.spec.id if env.spec else "this environment"
        if same_size and (env.spec is None or ":" in ours.id):
            name = ours.id
        found = {
            "id": name,
            "parts": ours.parts if same_size else parts,
            "actions": ours.actions if unbounded else describe_actions(space, None),
        }
        ours.model_copy(update=found).require_same(ours, shield)
