"""Measure every agent, with and without its shield."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from saferl_core.agent.standing import remember
from saferl_core.common.records import STAGES
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.datasets.margins import broke_a_limit
from saferl_core.datasets.parquet import read_transitions, stream_transitions
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.envs.interface import Envs
from saferl_core.evaluation.evaluate import Evaluation
from saferl_core.evaluation.totals import EarlierStages
from saferl_core.evaluation.trials import Bench
from saferl_core.jobs.context import Context, Summary
from saferl_core.jobs.outputs import (
    final_shield,
    held_out_logs,
    iql_agent,
    offline_data,
    online_agent,
)
from saferl_core.safety.alarms import judge_logs
from saferl_core.safety.twin.simulator import TwinEnvs
from saferl_core.safety.twin.storage import FILE, load_twin


def run(stage: Context) -> Summary:
    params, task, workspace = stage.params, stage.task, stage.workspace
    settings = params.evaluate
    earlier = EarlierStages(*(workspace.record(name) for name in STAGES[:-1]))
    agents = {
        "online": online_agent(workspace, settings.checkpoint, task),
        "iql": iql_agent(workspace, task),
    }
    shield, logs = final_shield(workspace, task), None
    twin = _twin_simulator(workspace) if task.is_a_machine else None
    bench = Bench(
        task, params.env, settings, settings.seed, stage.runtime.workers, stage.counter, twin
    )
    if not backend_of(task).runs and shield and (held_out := held_out_logs(workspace)):
        steps = with_past(task, Transitions.concatenate([offline_data(workspace), held_out]))
        errors = earlier.pretrained.summary["twin"]["held_out_error"]
        logs = judge_logs(shield, steps[-len(held_out) :]) | {"twin_error": errors}
    real_steps = _real_steps(workspace) if task.real else None
    evaluation = Evaluation(
        bench,
        agents,
        shield,
        earlier,
        stage.blocks,
        stage.out,
        real_steps,
        _some_training_steps(workspace) if task.limits else None,
    )
    verdicts, judgements = evaluation.run(params.flat(), logs)
    lines = [line for verdict in verdicts for line in verdict.lines()]
    print(f" report: {workspace.data / stage.name / 'report.html'}", *lines, sep="\n ")
    for model_hash, judgement in judgements.items():
        remember(model_hash, judgement)
    return {"judgements": {name: it.model_dump() for name, it in judgements.items()}}


def _some_training_steps(workspace: Workspace) -> Transitions | None:
    replay = workspace.data / "train_online/replay.parquet"
    return next(stream_transitions(replay), None) if replay.exists() else None


def _real_steps(workspace: Workspace) -> Transitions:
    first, replay = offline_data(workspace), workspace.data / "train_online/replay.parquet"
    first = replace(first, episode=-1 - first.episode, extras={})
    return Transitions.concatenate([first, read_transitions(replay)]) if replay.exists() else first


def _twin_simulator(workspace: Workspace) -> Callable[[Task, int], Envs]:
    trained, pretrained = workspace.data / "train_online", workspace.data / STAGES[1]
    twin = load_twin(trained if (trained / FILE).exists() else pretrained)
    first = offline_data(workspace)
    inside = first[~broke_a_limit(twin.task, first.obs, {})]  # logs may begin on the ground
    return partial(TwinEnvs, twin, inside.obs[np.unique(inside.episode, return_index=True)[1]])
