"""Learn the safety critic and the recovery policy from the offline transitions."""

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.jobs.context import Context, Summary
from saferl_core.jobs.outputs import held_out_logs, offline_data
from saferl_core.training.shielding import shield_source
from saferl_core.training.simulating import simulate


def run(stage: Context) -> Summary:
    params = stage.params
    if stage.workspace.record("sample_offline").skipped and params.pretrain.warm_start == NO_FILE:
        raise SaferlError(
            "A safety critic needs offline data, and none was sampled. Check sample.steps."
        )
    data, simulated = offline_data(stage.workspace), None
    if params.env.simulator:
        print(f"Gathering steps in {params.env.simulator}.", flush=True)
        simulated = simulate(stage.task, params.env, params.seed)
    source = shield_source(params, stage.task, simulated)
    stage.drive(job := source.pretrain(params.pretrain, data, held_out_logs(stage.workspace)))
    return {"rows": len(data)} | job.save(stage.out)
