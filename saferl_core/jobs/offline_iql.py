"""Train an IQL agent on the online replay, the user's files, or both."""

from saferl_core.agent.storage import save_agent
from saferl_core.common.settings import optional_path
from saferl_core.datasets.history import with_history
from saferl_core.datasets.importers.mixing import Mixture
from saferl_core.jobs.stage import Context, Skipped, Stage, Summary, hardware_of
from saferl_core.learners.iql.job import OfflineIql


def run(stage: Context) -> Summary:
    params, settings, workspace = stage.params, stage.params.iql, stage.workspace
    if not settings.updates:
        return Skipped("iql.updates is 0")
    has_replay = settings.use_replay and not workspace.record("train_online").skipped
    with Mixture(
        stage.task, optional_path(settings.files), False, stage.resume, needs_reward=True
    ) as files:
        data = files.load(workspace.data / "train_online/replay.parquet" if has_replay else None)
    data = with_history(stage.task, data)
    stage.drive(job := OfflineIql(settings, stage.task, data, params.seed, hardware_of(params)))
    save_agent(job.agent, stage.out / "agent.safetensors")
    return {"rows": len(data)}


STAGE = Stage(
    "offline_iql",
    run,
    reads=("seed", "device", "bfloat16", "iql"),
    files=("iql.files",),
    upstream=("train_online",),
)
