"""What a user who left the method to `auto` should hear before the run starts."""

from collections.abc import Iterator

from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.envs.backends import backend_of

_MANY_STEPS = 100_000  # of random actions, which bring crashes by the thousand


def cautions(params: Params, task: Task) -> Iterator[str]:
    more = "saferl doctor times this run, and counts its likely violations."
    if params.sample.kind == "crashes" and params.sample.steps >= _MANY_STEPS:
        yield (
            f"It learns from the crashes of {params.sample.steps:,} random steps, which are often "
            f"thousands. {more}"
        )
    steps = params.sample.steps + params.online.steps
    hours = steps * backend_of(task).step_seconds / max(params.runtime.workers, 1) / 3600
    if hours >= 0.5:
        yield f"Simulating its {steps:,} steps may take about {hours:.1f} hours. {more}"
