"""Measure every agent, with and without its shield."""

from collections.abc import Callable
from functools import partial

import numpy as np

from saferl_core.common.records import STAGES
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.datasets.held_out import HELD_OUT
from saferl_core.datasets.history import with_history
from saferl_core.datasets.margins import broke_a_limit
from saferl_core.datasets.parquet import read_transitions
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import describe, require_reference
from saferl_core.envs.interface import Envs
from saferl_core.evaluation.evaluate import evaluate
from saferl_core.evaluation.logs import judge_logs
from saferl_core.evaluation.trials import Bench
from saferl_core.jobs.outputs import final_shield, iql_agent, offline_data, online_agent
from saferl_core.jobs.stage import Context, Stage, Summary
from saferl_core.safety.twin.simulator import TwinEnvs
from saferl_core.safety.twin.storage import FILE, load_twin
from saferl_core.safety.twin.twin import Twin


def run(stage: Context) -> Summary:
    params, task, workspace = stage.params, stage.task, stage.workspace
    if params.evaluate.reference_episodes:
        require_reference()
    records = [workspace.record(name) for name in STAGE.upstream]
    agents = {
        "online": online_agent(workspace, params.evaluate.checkpoint, task),
        "iql": iql_agent(workspace, task),
    }
    only_logs, shield = not backend_of(task).runs, final_shield(workspace, task)
    twin = _last_twin(workspace) if params.env.real or only_logs else None
    bench = Bench(
        task,
        params.env,
        params.evaluate,
        params.seed,
        stage.runtime.workers,
        stage.tally,
        _simulator(twin, workspace) if twin else None,
    )
    logs = None
    if only_logs and shield and twin:
        steps = with_history(task, read_transitions(workspace.data / "sample_offline" / HELD_OUT))
        logs = judge_logs(shield, steps) | {"twin_error": twin.errors_on(steps)}
    evaluate(bench, agents, shield, records, params.flat(), stage.out, logs)
    return {}


def _last_twin(workspace: Workspace) -> Twin:
    trained, first = (
        workspace.data / name for name in ("train_online", "pretrain_critic_recovery")
    )
    return load_twin(trained if (trained / FILE).exists() else first)


def _simulator(twin: Twin, workspace: Workspace) -> Callable[[Task, int], Envs]:
    first = offline_data(workspace)
    inside = first[~broke_a_limit(twin.spec.task, first.obs, {})]  # logs may begin on the ground
    return partial(TwinEnvs, twin, inside.obs[np.unique(inside.episode, return_index=True)[1]])


STAGE = Stage(
    "evaluate",
    run,
    reads=("seed", "env", "evaluate"),
    files=("env.source",),
    upstream=STAGES[:-1],
    describe=lambda params, tally, known: describe(params.env, tally, known),
)
