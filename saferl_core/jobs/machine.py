"""What is said and set up before a stage drives a real machine."""

from saferl_core.common.records import STAGES
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.jobs.stage import Stage
from saferl_core.runtime.ledger import Ledger, count_logs


def open_ledger(stage: Stage, key: str, params: Params, task: Task, workspace: Workspace) -> Ledger:
    tested = params.evaluate.episodes * (bool(params.online.steps) + bool(params.env.controller))
    budgets = {
        "sample_offline": params.sample.steps,
        "train_online": params.online.steps,
        "evaluate": tested * task.max_episode_steps,
    }
    allowed, ever = params.runtime.max_violations, count_logs(workspace.machine)
    to_come = [
        f"{name} {steps:,}"
        for name, steps in budgets.items()
        if name in STAGES[STAGES.index(stage.name) :]
    ]
    print(
        f"{stage.name} will drive the machine. Steps at most: {', '.join(to_come)}. The run stops "
        f"at {allowed} violations. So far this project has spent {ever.steps:,} steps and "
        f"{ever.violations:,} violations on it.",
        flush=True,
    )
    before = [workspace.record(name).spent or {} for name in stage.upstream]
    spent = sum(figures.get("violations") or 0 for figures in before)
    return Ledger(workspace.machine, f"{stage.name}-{key}", allowed, spent)
