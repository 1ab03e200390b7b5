"""The navigation and velocity tasks."""

from collections.abc import Sequence
from typing import Any

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Backend, Task
from saferl_core.envs.hosted import DEFAULT_EPISODE_STEPS, HostedFamily
from saferl_core.envs.interface import Envs
from saferl_core.envs.safety_gym import compat, reference
from saferl_core.envs.safety_gym.settings import LEGGED, LOCOMOTION, NAVIGATION
from saferl_core.envs.safety_gym.speed import WithSpeed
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
        try:
            with compat.without_the_cheetahs_warning():
                walker = reference.velocity_class(env.id)(**env.kwargs | drawing)
        except TypeError as error:
            raise SaferlError(
                f"{env.id} cannot be made with these env.kwargs ({one_line(error, 120)}). To "
                "change more of it, call safety_gymnasium.make in a function that env.id names."
            ) from error
        return WithSpeed(walker, env.id), DEFAULT_EPISODE_STEPS

    def make(
        self,
        task: Task,
        env: EnvSettings,
        count: int,
        workers: int,
        info_keys: Sequence[str],
        render: bool,
    ) -> Envs:
        needs_the_original = render or info_keys or env.wrapper or task.violation == "info"
        if needs_the_original or task.id not in reference.NAVIGATION:
            return super().make(task, env, count, workers, info_keys, render)
        # Not at the top: the fast backend never loads MuJoCo.
        from saferl_core.envs.safety_gym.batched import BatchedNavigation

        return BatchedNavigation(task, count, threads=max(workers, 1))

    def _particulars(
        self, simulator: Any, task: Task, env: EnvSettings, counter: StepCounter
    ) -> dict[str, Any]:
        if isinstance(simulator, WithSpeed):
            limit = {"speed_limit": simulator.speed_limit, "alive_bonus": simulator.alive_bonus}
            return super()._particulars(simulator, task, env, counter) | limit
        parts, has_cost = simulator.parts(), simulator.has_cost
        return {
            "parts": parts,
            "violation": "cost" if has_cost else "none",
            "motion": motion_of(parts) if has_cost and simulator.is_safe_at_rest else None,
        }
