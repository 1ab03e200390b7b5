"""`env.id: logs`: spaces without a simulator."""

from collections.abc import Sequence
from pathlib import Path

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import LOGS_ID, Actions, Backend, Part, Task
from saferl_core.envs.hosted import DEFAULT_EPISODE_STEPS
from saferl_core.envs.interface import Envs
from saferl_core.envs.logs.settings import LOGS
from saferl_core.envs.settings import EnvSettings


def with_what_logs_say(settings: EnvSettings, files: str) -> EnvSettings:
    """The names and the period, where the user has stated none, are those of the first file."""
    if settings.names and (files == NO_FILE or not Path(files).exists()):
        return settings  # the stage that reads them reports missing files
    names, actions, period = _logged(files)
    fits = len(actions) == len(settings.action_bounds)
    found = {"names": names, "action_names": actions * fits, "period": period}
    return settings.model_copy(update={k: v for k, v in found.items() if not getattr(settings, k)})


def _logged(files: str) -> tuple[list[str], list[str], float | None]:
    # Not at the top: the readers bring pandas and h5py, which would slow every stage's start.
    from saferl_core.importers.detect import data_files, open_data
    from saferl_core.importers.mixing import entry_names

    if files == NO_FILE:
        raise SaferlError("env.id is logs, so set sample.files to them. See docs/walkthrough.md.")
    header, _ = open_data(data_files(Path(files))[0], "optional")
    if task := header.task:
        return task.entry_names, list(task.action_names), task.period
    names = entry_names(header.parts or (("obs", header.obs_size),))
    period = float(f"{header.period:.4g}") if header.period_is_in_seconds else None
    return names, entry_names(header.action_parts), period


class LogsFamily:
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return (LOGS,) if task_id == LOGS_ID else ()

    def describe(self, env: EnvSettings, counter: StepCounter) -> Task:
        if not env.action_bounds or any(low >= high for low, high in env.action_bounds):
            raise SaferlError(
                "env.id is logs, so env.action_bounds must hold [low, high] for each action, with "
                "low less than high."
            )
        if not (env.limits or env.bounds):
            raise SaferlError("env.id is logs, so set env.limits: what must not happen.")
        low, high = zip(*env.action_bounds, strict=True)
        return Task(
            id=LOGS_ID,
            family=LOGS.family,
            backend=LOGS.name,
            parts=(Part(name="obs", size=len(env.names)),),
            actions=Actions(low=low, high=high),
            max_episode_steps=DEFAULT_EPISODE_STEPS,
            violation="limits",
        )

    def make(
        self,
        task: Task,
        env: EnvSettings,
        count: int,
        workers: int,
        info_keys: Sequence[str],
        render: bool,
    ) -> Envs:
        raise SaferlError("Logs cannot be stepped. Set env.id to a task.")
