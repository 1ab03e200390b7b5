"""What is checked and said before a stage does any work."""

from collections.abc import Iterator

from saferl_core.common.settings import AUTO
from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.config.profiles import CLASSES
from saferl_core.config.resolve import Resolution
from saferl_core.envs.backends import backend_of
from saferl_core.jobs.plan import Plan
from saferl_core.jobs.stages import PIPELINE, Stage
from saferl_core.runtime.device import require_device

_MANY_STEPS = 100_000  # of random actions, which bring crashes by the thousand


def check_before_any_work(plan: Plan, stage: Stage, on_a_machine: bool) -> None:
    """Whatever would fail in a later stage is refused now."""
    params, task = plan.params, plan.task
    is_last = stage is PIPELINE[-1]
    if not is_last:
        require_device(params.device)
    if backend_of(task).reference and params.evaluate.reference_episodes:
        from saferl_core.rollout.factory import require_reference  # with every simulator

        require_reference()
    if not stage.upstream and plan.written.method == AUTO:
        why = Resolution(plan.written.flat(), task).why_this_method
        print(f"method auto is {params.method}, as {why}.")
        for caution in cautions(params, task):
            print(caution, flush=True)
    if not is_last and any(":" in params.flat()[slot] for slot in CLASSES):
        from saferl_core.training.class_checks import check_the_users_classes  # with torch

        plan.store.value(plan.class_check_key(), lambda: check_the_users_classes(params, task))
    if on_a_machine and not is_last:
        from saferl_core.jobs.driving import require_consent

        require_consent(plan.workspace)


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
