"""Learn the safety critic and the recovery policy from the offline transitions."""

from saferl_core.jobs.outputs import offline_data
from saferl_core.jobs.shielding import shield_source
from saferl_core.jobs.stage import Context, Skipped, Stage, Summary


def run(stage: Context) -> Summary:
    params = stage.params
    if not params.needs_critic:
        return Skipped(f"method {params.method} has no safety critic")
    data = offline_data(stage.workspace)
    stage.drive(job := shield_source(params, stage.task).pretrain(params.pretrain, data))
    return {"rows": len(data)} | job.save(stage.out)


STAGE = Stage(
    "pretrain_critic_recovery",
    run,
    reads=(
        *("seed", "device", "bfloat16", "method", "critic", "recovery", "pretrain"),
        *("shield.type", "penalty.type", "sac.measure"),  # these say what it must make
    ),
    files=("pretrain.warm_start",),
    upstream=("sample_offline",),
)
