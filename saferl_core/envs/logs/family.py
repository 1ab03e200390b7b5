"""`env.id: logs`: spaces without a simulator."""

from collections.abc import Sequence
from pathlib import Path

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.common.tally import Tally
from saferl_core.common.task import LOGS_ID, Actions, Backend, Part, Task
from saferl_core.envs.hosted import DEFAULT_EPISODE_STEPS
from saferl_core.envs.interface import Envs
from saferl_core.envs.logs.settings import LOGS
from saferl_core.envs.settings import EnvSettings


def logged_names(files: str) -> list[str]:
    """Of the observation's entries, as the first file has them."""
    # Not at the top: the readers bring pandas and h5py, which would slow every stage's start.
    from saferl_core.datasets.importers.detect import data_files, open_data
    from saferl_core.datasets.importers.mixing import entry_names

    if files == NO_FILE:
        raise SaferlError("env.id is logs, so set sample.files to them. See docs/walkthrough.md.")
    header, _ = open_data(data_files(Path(files))[0], "optional")
    if header.task is not None:
        return header.task.entry_names
    return entry_names(header.parts or (("obs", header.obs_size),))


class LogsFamily:
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return (LOGS,) if task_id == LOGS_ID else ()

    def describe(self, env: EnvSettings, tally: Tally) -> Task:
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
