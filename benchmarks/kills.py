"""Kill -9 each long stage at five random moments, and compare with an unbroken run.

    python -m benchmarks.kills

The stages are started as DVC starts them, with their outputs deleted first. Each is killed five
times over on its way to the end, so later kills also hit a stage that has itself been resumed.
"""

import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from saferl_core.common.records import STAGES
from tests.harness import Project

KILLS = 5
BUDGET = {
    "method": "dea_rrl",
    "sample.steps": 3_000_000,
    "pretrain.updates": 1500,
    "online.steps": 50_000,
    "online.evaluations": 2,
    "iql.updates": 1500,
    "runtime.checkpoint_seconds": 0.5,
    "runtime.tracking": False,
}


def kill_at_random(project, stage, rng):
    """Some time after its first new checkpoint: in an update, or in the next write."""
    checkpoints = lambda: set(project.root.glob(".saferl/resume/*/*.checkpoint"))  # noqa: E731
    before, process = checkpoints(), project.start("python", "-m", f"stages.{stage}")
    while process.poll() is None and not checkpoints() - before:
        time.sleep(0.02)
    time.sleep(rng.uniform(0, 0.8))
    process.kill()
    process.communicate()
    shutil.rmtree(project.root / "data" / stage, ignore_errors=True)
    return process.returncode == -9


def main():
    rng, survived = random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = (Project(Path(folder) / name, BUDGET) for name in "ab")
        unbroken.set({"runtime.checkpoint_seconds": 3600})
        for stage in STAGES[:4]:
            unbroken.run("python", "-m", f"stages.{stage}")
            kills = sum(kill_at_random(broken, stage, rng) for _ in range(KILLS))
            resumed = "resuming at" in broken.run("python", "-m", f"stages.{stage}")
            same = broken.outputs([stage]) == unbroken.outputs([stage])
            survived += kills * (resumed and same)
            print(
                f"{stage}: {kills} kills, resumed: {resumed}, identical bytes: {same}", flush=True
            )
    print(f"{survived} of {4 * KILLS} kills left no trace.")
    sys.exit(survived < 4 * KILLS)


if __name__ == "__main__":
    main()
