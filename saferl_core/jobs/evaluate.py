"""Measure every agent, with and without its shield."""

from saferl_core.common.records import STAGES
from saferl_core.envs.factory import describe, require_reference
from saferl_core.evaluation.evaluate import evaluate
from saferl_core.evaluation.trials import Bench
from saferl_core.jobs.outputs import final_shield, iql_agent, online_agent
from saferl_core.jobs.stage import Context, Stage, Summary


def run(stage: Context) -> Summary:
    params, task, workspace = stage.params, stage.task, stage.workspace
    if params.evaluate.reference_episodes:
        require_reference()
    records = [workspace.record(name) for name in STAGE.upstream]
    agents = {
        "online": online_agent(workspace, params.evaluate.checkpoint, task),
        "iql": iql_agent(workspace, task),
    }
    bench = Bench(task, params.env, params.evaluate, params.seed, stage.runtime.workers)
    evaluate(bench, agents, final_shield(workspace, task), records, params.flat(), stage.out)
    return {}


STAGE = Stage(
    "evaluate",
    run,
    reads=("seed", "env", "evaluate"),
    files=("env.source",),
    upstream=STAGES[:-1],
    describe=lambda params: describe(params.env),
)
