"""The navigation and velocity tasks."""

from typing import Any

from saferl_core.common.tally import Tally
from saferl_core.common.task import Backend, Task
from saferl_core.envs.hosted import DEFAULT_EPISODE_STEPS, HostedFamily
from saferl_core.envs.safety_gym import compat, reference
from saferl_core.envs.safety_gym.settings import LEGGED, LOCOMOTION, NAVIGATION
from saferl_core.envs.settings import EnvSettings
from saferl_core.navigation.sensors import motion_of

TASKS = {
    task_id: LEGGED if robot in reference.LEGGED_ROBOTS else NAVIGATION
    for task_id, robot in reference.NAVIGATION.items()
} | dict.fromkeys(reference.VELOCITY, LOCOMOTION)


class SafetyGymFamily(HostedFamily):
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return (TASKS[task_id],) if task_id in TASKS else ()

    def open(self, env: EnvSettings, render: bool | str = False) -> tuple[Any, int]:
        compat.require_installed(env.id)
        if env.id in reference.NAVIGATION:
            navigation = reference.Navigation(env.id)
            return navigation, navigation.max_episode_steps
        drawing = {"render_mode": "rgb_array" if render is True else render} if render else {}
        return reference.velocity_class(env.id)(**env.kwargs | drawing), DEFAULT_EPISODE_STEPS

    def _particulars(
        self, simulator: Any, task: Task, env: EnvSettings, tally: Tally
    ) -> dict[str, Any]:
        if not isinstance(simulator, reference.Navigation):
            return super()._particulars(simulator, task, env, tally)
        parts, has_cost = simulator.parts(), simulator.has_cost
        return {
            "parts": parts,
            "violation": "cost" if has_cost else "none",
            "motion": motion_of(parts) if has_cost and simulator.is_safe_at_rest else None,
        }
