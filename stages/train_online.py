"""Train the task learner, under the method's penalty and shield."""

from saferl_core.agent.storage import load_agent, save_agent
from saferl_core.common.records import DATA
from saferl_core.datasets.outputs import offline_data
from saferl_core.envs.factory import describe, make_envs
from saferl_core.pipeline.stage import open_stage
from saferl_core.training.assembly import make_agent
from saferl_core.training.online import OnlineTraining

SAFETY = DATA / "pretrain_critic_recovery" / "safety.safetensors"


def main() -> None:
    with open_stage("train_online", lambda params: describe(params.env)) as stage:
        params, task, settings = stage.params, stage.task, stage.params.online
        safety = load_agent(SAFETY, task).safety if params.needs_critic else None
        agent, summary = make_agent(params, task, safety), None
        if settings.steps:
            tunes = settings.critic_update_ratio or settings.recovery_update_ratio
            workers, validations = stage.runtime.workers, min(settings.evaluation_episodes, 64)
            with (
                make_envs(task, params.env, settings.envs, workers) as envs,
                make_envs(task, params.env, validations, workers) as validation_envs,
            ):
                offline = offline_data() if tunes else None
                job = OnlineTraining(params, agent, envs, validation_envs, offline)
                stage.run(job)
            summary = job.save(stage.out)
        if agent.shield is not None:
            save_agent(agent.with_pilot(None), stage.out / "shield.safetensors")
        return stage.finish(summary) if summary else stage.skip("online.steps is 0")


if __name__ == "__main__":
    main()
