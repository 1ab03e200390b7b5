"""The tasks that the `fast` backend can run."""

from collections.abc import Sequence

from saferl_core.common.errors import SaferlError
from saferl_core.common.tally import Tally
from saferl_core.common.task import Backend, Task
from saferl_core.envs.point.settings import FAST
from saferl_core.envs.point.simulator import ACTIONS, PointEnvs, point_parts
from saferl_core.envs.safety_gym.arenas import ARENAS, EPISODE_STEPS
from saferl_core.envs.safety_gym.sensors import motion_of
from saferl_core.envs.settings import EnvSettings


class PointFamily:
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return (FAST,) if task_id in ARENAS else ()

    def describe(self, env: EnvSettings, tally: Tally) -> Task:
        if env.violation == "info":
            raise SaferlError("The fast backend has no `info`. Set env.backend to reference.")
        arena = ARENAS[env.id]
        return Task(
            id=env.id,
            family=FAST.family,
            backend=FAST.name,
            parts=point_parts(arena),
            actions=ACTIONS,
            max_episode_steps=EPISODE_STEPS,
            violation="cost" if arena.hazards else "none",
            motion=motion_of(point_parts(arena)) if arena.hazards else None,
        )

    def make(
        self,
        task: Task,
        env: EnvSettings,
        count: int,
        workers: int,
        info_keys: Sequence[str],
        render: bool,
    ) -> PointEnvs:
        return PointEnvs(task, ARENAS[task.id], count)
