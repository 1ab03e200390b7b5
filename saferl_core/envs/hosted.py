"""What the families share whose tasks are one Gymnasium-style object for each environment."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.settings import AUTO
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Backend, Task
from saferl_core.envs import contract
from saferl_core.envs.containment import Cell, Containment
from saferl_core.envs.gym.wrappers import require_true_readings, users_wrappers
from saferl_core.envs.interface import Envs
from saferl_core.envs.limits import with_names_and_limits
from saferl_core.envs.local import LocalEnvs
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import describe_actions, describe_observations, native_action
from saferl_core.envs.vector import FirstCopy, VectorEnvs
from saferl_core.envs.workers import WorkerEnvs
from saferl_core.envs.wrapping import open_wrapped, with_the_wrapper

_COST_LIKE = re.compile("^costs?$|violat|constraint|unsafe|crash|colli", re.IGNORECASE)
DEFAULT_EPISODE_STEPS = 1000  # for a task without a time limit, as in Gymnasium's MuJoCo tasks


def _is_real(simulator: Any, env: EnvSettings) -> bool:
    has_stop = contract.method_of(simulator, "stop") is not None
    for_hardware = [key for key in ("period", "machine") if getattr(env, key)]
    if not has_stop and (env.real is True or (env.real == AUTO and for_hardware)):
        raise SaferlError(
            f"env.{'real' if env.real is True else for_hardware[0]} is for hardware, but {env.id} "
            "has no stop(). saferl calls that whenever an episode ends, so that the machine never "
            "holds its last action. For a simulator, set env.real to false. Or add one:\n"
            "    def stop(self):\n        self.motor.power_off()"
        )
    if env.real == AUTO and env.controller and not has_stop:
        raise SaferlError(
            f"{env.id} has a controller and no stop(), so it may be hardware or a simulator. Set "
            "env.real to false for a simulator. For hardware, set it to true and add stop()."
        )
    return has_stop if env.real == AUTO else env.real


class HostedFamily(ABC):
    @abstractmethod
    def backends(self, task_id: str) -> tuple[Backend, ...]: ...

    @abstractmethod
    def open(self, env: EnvSettings, render: bool | str = False) -> tuple[Any, int | None]:
        """One environment, and the length of its episodes by its own account. `render` may be
        one of Gymnasium's modes."""

    def describe(self, env: EnvSettings, counter: StepCounter) -> Task:
        with Containment(env).calls():
            Cell().enter()
            task = self._describe(env, counter)
            return with_the_wrapper(task, self.open, env) if env.wrapper else task

    def _describe(self, env: EnvSettings, counter: StepCounter) -> Task:
        simulator, episode_steps = self.open(env)
        (backend,) = self.backends(env.id)
        try:
            task = Task(
                id=env.id,
                family=backend.family,
                backend=backend.name,
                actions=describe_actions(simulator.action_space, env.action_limit),
                parts=describe_observations(simulator.observation_space),
                max_episode_steps=episode_steps or DEFAULT_EPISODE_STEPS,
                length_is_a_guess=episode_steps is None,
                violation="none",
                keyed=isinstance(simulator.observation_space, Dict),
                real=_is_real(simulator, env),
                batched=isinstance(simulator, FirstCopy),
                wrappers=users_wrappers(simulator),
            )
            task = task.model_copy(update=self._particulars(simulator, task, env, counter))
            require_true_readings(simulator, with_names_and_limits(task, env))
            return task
        finally:
            if hasattr(simulator, "close"):
                simulator.close()

    def make(
        self,
        task: Task,
        env: EnvSettings,
        count: int,
        workers: int,
        info_keys: Sequence[str],
        render: bool,
    ) -> Envs:
        if task.batched:
            return VectorEnvs(self.open, task, env, count, info_keys)
        if task.shares_a_simulator:
            workers = count
        opener = partial(open_wrapped, self.open)
        if workers or render:  # OpenGL is chosen when MuJoCo is imported: it needs a new process
            return WorkerEnvs(opener, task, env, count, info_keys, render, max(workers, 1))
        return LocalEnvs(opener, task, env, count, info_keys, render)

    def _particulars(
        self, simulator: Any, task: Task, env: EnvSettings, counter: StepCounter
    ) -> dict[str, Any]:
        """One step shows whether the task reports a cost, and where."""
        if env.violation != AUTO or task.real:
            return {}
        middle = (np.array(task.actions.low) + np.array(task.actions.high)) / 2
        contract.reset(simulator, 0, env.id)
        with Containment(env).deadline():
            result = contract.step(simulator, native_action(simulator.action_space, middle), env.id)
        cost, info = result.cost, result.info
        reported = info.get(env.cost_key, 0) if cost is None else cost
        counter.add(1, int(contract.one_number(env.id, "cost", reported) > 0))
        if cost is not None:
            return {"violation": "cost"}
        if env.cost_key in info or env.cost_key != "cost":
            return {"violation": "info"}
        names = tuple(sorted(map(str, info)))
        for name in filter(_COST_LIKE.search, names):
            warn(f"{env.id} reports no `cost`. If info[{name!r}] is one, set env.cost_key to that.")
        return {"cost_is_a_guess": True, "info_names": names}
