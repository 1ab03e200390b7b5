"""`env.reward`: the owner's own function, which labels imagined steps."""

from pathlib import Path

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.common.user_code import load_object
from saferl_core.datasets.margins import value_of
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.envs.settings import EnvSettings

_DRAWS = 8  # of sensor noise in each step, to see how far it moves the function
_NOISES = 3.0  # times the furthest of those, by which a real reward may differ
_ROUNDING = 1e-4  # of the rewards' size, as they are stored in float32
_DISAGREEING = 0.02  # of the steps, beyond which the function is another one


class StatedReward:
    def __init__(self, env: EnvSettings, task: Task) -> None:
        self._name, self._task = f"env.reward {env.reward}", task
        self._function = load_object(str(env.reward), Path(env.source), "env")

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Each is the readings after a step, its action, and the readings before it."""
        return value_of(self._name, self._function, self._task.reward_names, rows)

    def require_agreement(self, steps: TransitionsWithPast, noise: np.ndarray) -> None:
        """`noise` is each reading's. A task may have paid for a step before its target jumped, so
        the readings that are no part of the machine may be those before the step too."""
        steps, rng = steps[~steps.terminated], np.random.default_rng(0)
        before, after = (obs[:, self._task.layout.obs] for obs in (steps.obs, steps.next_obs))

        def at(readings: np.ndarray) -> np.ndarray:
            return self(np.hstack([readings, steps.action, before]))

        stated, shaken = at(after), [at(rng.normal(after, noise)) for _ in range(_DRAWS)]
        allowed = _NOISES * np.abs(shaken - stated).max(0) + _ROUNDING * np.abs(steps.reward).max()
        earlier = at(np.where(noise > 0, after, before))
        off = np.minimum(np.abs(stated - steps.reward), np.abs(earlier - steps.reward)) - allowed
        if (off > 0).mean() > _DISAGREEING:
            worst = off.argmax()
            raise SaferlError(
                f"{self._name} differs from the task's reward in {(off > 0).mean():.0%} of the "
                f"real steps, by more than sensor noise explains. In one it gives "
                f"{stated[worst]:.4g}, where the task paid {steps.reward[worst]:.4g}. Correct it, "
                "or set it to null."
            )
