"""What a checkpoint costs at its dearest: a full default replay buffer, all of it new.

python -m benchmarks.checkpoint_cost
"""

import tempfile
import time
from pathlib import Path

from saferl_core.runtime.checkpoints import Checkpoints
from saferl_core.runtime.settings import RuntimeSettings
from tests.harness import finish, online_job, sampling_job, settle


def main():
    online = online_job({"method": "sac"})
    for column in (online.replay.table.obs, online.replay.table.next_obs):
        column[:] = online.rng.random(column.shape, "f")
    jobs = {"train_online": online, "sample_offline": finish(sampling_job(*settle({})))}
    for name, job in jobs.items():
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            Checkpoints(Path(folder)).save(job)
            seconds = time.perf_counter() - began
        share = seconds / RuntimeSettings().checkpoint_seconds
        print(f"{name}: {seconds:.2f} s, {share:.1%} of the interval")


if __name__ == "__main__":
    main()
