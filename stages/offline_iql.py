"""Train an IQL agent on the online replay, the user's files, or both."""

from pathlib import Path

from saferl_core.agent.storage import save_agent
from saferl_core.common.records import DATA, read_record
from saferl_core.importers.mixing import Mixture
from saferl_core.pipeline.stage import open_stage, recorded_task
from saferl_core.settings.schema import NO_FILE
from saferl_core.training.offline_iql import OfflineIql


def main() -> None:
    with open_stage("offline_iql", recorded_task("train_online")) as stage:
        settings = stage.params.iql
        if not settings.updates:
            return stage.skip("iql.updates is 0")
        has_replay = settings.use_replay and not read_record("train_online").skipped
        files = None if settings.files == NO_FILE else Path(settings.files)
        with Mixture(stage.task, files, needs_cost=False) as mixture:
            data = mixture.load(DATA / "train_online" / "replay.parquet" if has_replay else None)
        job = OfflineIql(stage.params, stage.task, data)
        stage.run(job)
        save_agent(job.agent, stage.out / "agent.safetensors")
        return stage.finish({"rows": len(data)})


if __name__ == "__main__":
    main()
