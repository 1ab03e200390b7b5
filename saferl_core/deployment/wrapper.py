"""The shield alone, around anyone's agent."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from saferl_core.agent.storage import load_judged
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Actions
from saferl_core.common.task_matching import require_same_task
from saferl_core.datasets.past import first_inputs
from saferl_core.deployment.shield import Shield
from saferl_core.envs.contract import checked_rows, observation_row
from saferl_core.envs.spaces import (
    describe_actions,
    describe_observations,
    executable,
    native_action,
)


class ShieldWrapper(gymnasium.Wrapper):
    """Replaces risky actions, and adds `intervened`, `risk` and `executed_action` to `info`.

    Put it directly around the environment: it needs raw observations and the task's own actions.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        shield: str | Path,
        threshold: float | None = None,
        *,
        unfit: bool = False,
    ) -> None:
        super().__init__(env)
        self._agent = load_judged(shield, "shield", None, unfit).with_task_policy(None)
        self._agent.require_fit()
        if self._agent.shield is None:
            raise SaferlError(
                f"{shield} holds no shield. Use data/train_online/shield.safetensors."
            )
        if threshold is not None:
            self._agent.shield.threshold = threshold
        self._shield = Shield(self._agent)
        self._actions = self._check_task(str(shield))
        self._inputs: np.ndarray | None = None  # one row; None while there is no sound reading

    def reset(self, **arguments: Any) -> Any:
        self._inputs = None
        obs, info = self.env.reset(**arguments)
        self._inputs = first_inputs(self._agent.layout, self._agent.task.actions, self._row(obs))
        return obs, info

    def step(self, action: Any) -> Any:
        if self._inputs is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        (wanted,) = executable(
            self._actions, checked_rows(np.ravel(action), self._agent.task, "action")
        )
        layout, inputs = self._agent.layout, self._inputs
        now, history, readings = (
            inputs[0, p] for p in (layout.obs, layout.actions, layout.readings)
        )
        chosen, risk, unsafe = self._shield.filter(now, wanted, history, readings)
        action = native_action(self.env.action_space, np.asarray(chosen))
        self._inputs = None  # or a caller who catches an error would be judged on an old reading
        obs, *middle, info = self.env.step(action)
        self._inputs = np.hstack(layout.after(inputs, np.reshape(chosen, (1, -1)), self._row(obs)))
        added = {"intervened": bool(unsafe), "risk": float(risk), "executed_action": action}
        return obs, *middle, info | added

    def _row(self, obs: Any) -> np.ndarray:
        return observation_row(self._agent.task, self.env.observation_space, obs)[None]

    def _check_task(self, shield: str) -> Actions:
        ours, env = self._agent.task, self.env
        parts, space = describe_observations(env.observation_space), env.action_space
        unbounded = isinstance(space, gymnasium.spaces.Box) and not space.is_bounded()
        same_size = sum(part.size for part in parts) == ours.obs_size
        if isinstance(env.observation_space, gymnasium.spaces.Dict):
            theirs, needed = ({part.name: part.size for part in p} for p in (parts, ours.parts))
            if same_size and theirs != needed:
                raise SaferlError(f"{shield} reads the parts {needed}, but the task has {theirs}.")
        # A bare environment has no name, and one made by `module:callable` may go by another.
        name = env.spec.id if env.spec else "this environment"
        if same_size and (env.spec is None or ":" in ours.id):
            name = ours.id
        actions = ours.actions if unbounded else describe_actions(space, None)
        found = {"id": name, "parts": ours.parts if same_size else parts, "actions": actions}
        require_same_task(ours.model_copy(update=found), ours, shield)
        return actions
