"""Learn the safety critic and the recovery policy from the offline transitions."""

from saferl_core.agent.storage import save_agent
from saferl_core.datasets.outputs import offline_data
from saferl_core.pipeline.stage import open_stage, recorded_task
from saferl_core.training.pretraining import Pretraining


def main() -> None:
    with open_stage("pretrain_critic_recovery", recorded_task("sample_offline")) as stage:
        if not stage.params.needs_critic:
            return stage.skip(f"method {stage.params.method} has no safety critic")
        job = Pretraining(stage.params, stage.task, offline_data())
        stage.run(job)
        save_agent(job.agent, stage.out / "safety.safetensors")
        return stage.finish({"rows": len(job.data)})


if __name__ == "__main__":
    main()
