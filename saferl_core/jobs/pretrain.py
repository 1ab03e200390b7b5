"""Learn the safety critic and the recovery policy from the offline transitions."""

from saferl_core.jobs.outputs import held_out_logs, offline_data
from saferl_core.jobs.stage import Context, Skipped, Stage, Summary
from saferl_core.training.shielding import shield_source


def run(stage: Context) -> Summary:
    params = stage.params
    if not params.needs_critic:
        return Skipped(f"method {params.method} has no safety critic")
    data, source = offline_data(stage.workspace), shield_source(params, stage.task)
    stage.drive(job := source.pretrain(params.pretrain, data, held_out_logs(stage.workspace)))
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
