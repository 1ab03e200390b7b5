"""The tasks that the `fast` backend can run."""

from collections.abc import Sequence

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import AUTO
from saferl_core.common.tally import Tally
from saferl_core.common.task import Backend, Task
from saferl_core.envs.point.settings import FAST
from saferl_core.envs.point.simulator import PointEnvs, point_task
from saferl_core.envs.settings import EnvSettings
from saferl_core.navigation.arenas import ARENAS


def what_fast_lacks(env: EnvSettings) -> str | None:
    if env.violation == "info":
        return "`info`"
    stops_at_a_touch = env.violation_ends_episode and env.violation in (AUTO, "cost")
    if ARENAS[env.id].vases_cost and not stops_at_a_touch:
        return "vases that move, which matters where an episode goes on after it touches one"
    return None


class PointFamily:
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return (FAST,) if task_id in ARENAS else ()

    def describe(self, env: EnvSettings, tally: Tally) -> Task:
        if lack := what_fast_lacks(env):
            raise SaferlError(f"The fast backend has no {lack}. Set env.backend to reference.")
        return point_task(env.id, ARENAS[env.id])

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
