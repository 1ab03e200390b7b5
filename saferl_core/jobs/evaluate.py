"""Measure every agent, with and without its shield."""

from collections.abc import Callable
from functools import partial

from saferl_core.common.records import STAGES
from saferl_core.common.task import Task
from saferl_core.envs.factory import describe, require_reference
from saferl_core.envs.interface import Envs
from saferl_core.evaluation.evaluate import evaluate
from saferl_core.evaluation.trials import Bench
from saferl_core.jobs.outputs import final_shield, iql_agent, offline_data, online_agent
from saferl_core.jobs.stage import Context, Stage, Summary
from saferl_core.safety.twin.simulator import TwinEnvs
from saferl_core.safety.twin.storage import FILE, load_twin


def run(stage: Context) -> Summary:
    params, task, workspace = stage.params, stage.task, stage.workspace
    if params.evaluate.reference_episodes:
        require_reference()
    records = [workspace.record(name) for name in STAGE.upstream]
    agents = {
        "online": online_agent(workspace, params.evaluate.checkpoint, task),
        "iql": iql_agent(workspace, task),
    }
    bench = Bench(
        task,
        params.env,
        params.evaluate,
        params.seed,
        stage.runtime.workers,
        stage.tally,
        _twin(stage) if params.env.real else None,
    )
    evaluate(bench, agents, final_shield(workspace, task), records, params.flat(), stage.out)
    return {}


def _twin(stage: Context) -> Callable[[Task, int], Envs]:
    data = stage.workspace.data
    trained = data / "train_online"
    twin = load_twin(trained if (trained / FILE).exists() else data / "pretrain_critic_recovery")
    first = offline_data(stage.workspace)
    return partial(TwinEnvs, twin, first.obs[first.step == 0])


STAGE = Stage(
    "evaluate",
    run,
    reads=("seed", "env", "evaluate"),
    files=("env.source",),
    upstream=STAGES[:-1],
    describe=lambda params, tally, known: describe(params.env, tally, known),
)
