"""Train the task learner, under the method's penalty and shield."""

from functools import partial

from saferl_core.agent.agent import Agent
from saferl_core.agent.shields import ShieldSpec
from saferl_core.agent.storage import load_agent, save_agent
from saferl_core.envs.factory import describe, make_envs
from saferl_core.jobs.online import OnlineTraining
from saferl_core.jobs.outputs import offline_data
from saferl_core.jobs.stage import Context, Skipped, Stage, Summary


def run(stage: Context) -> Summary:
    params, task, settings = stage.params, stage.task, stage.params.online
    pretrained = stage.workspace.data / "pretrain_critic_recovery"
    safety = None
    if params.needs_critic:
        safety = load_agent(pretrained / "safety.safetensors", task).safety
    summary: Summary = Skipped("online.steps is 0")
    if settings.steps:
        workers, validations = stage.runtime.workers, min(settings.evaluation_episodes, 64)
        with (
            make_envs(task, params.env, settings.envs, workers) as envs,
            make_envs(task, params.env, validations, workers) as validation_envs,
        ):
            offline = partial(offline_data, stage.workspace)
            stage.drive(job := OnlineTraining(params, safety, envs, validation_envs, offline))
        summary = job.save(stage.out)
    if shield := ShieldSpec.of(params.shield):
        save_agent(Agent(task, None, safety, shield), stage.out / "shield.safetensors")
    return summary


STAGE = Stage(
    "train_online",
    run,
    reads=(
        *("seed", "device", "bfloat16", "method", "env", "critic", "recovery", "shield"),
        *("penalty", "online", "sac", "awr"),
    ),
    files=("env.source", "penalty.source", "online.warm_start"),
    upstream=("sample_offline", "pretrain_critic_recovery"),
    describe=lambda params: describe(params.env),
)
