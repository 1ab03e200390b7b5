"""How punctually actions leave while an agent trains on the quadrotor, by the task's own watch.

python -m benchmarks.clock
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.state import own_step_log
from saferl_core.api import run
from saferl_core.config.reading import read_yaml, with_values
from tasks.quadrotor import Quadrotor, hover  # noqa: F401

PERIOD, STEPS = 0.02, 5000


class Timed(Quadrotor):
    def __init__(self, log):
        super().__init__()
        self.log, self.episodes = log, []

    def reset(self, *, seed=None, options=None):
        self.episodes.append([])
        self.read_at = np.nan
        return super().reset(seed=seed)

    def read(self):
        obs, self.read_at = self.sense(), time.monotonic()
        return obs

    def step(self, thrust):
        self.episodes[-1].append((self.read_at, time.monotonic()))
        return super().step(thrust)

    def close(self):
        rows = [(*row, step) for episode in self.episodes for step, row in enumerate(episode)]
        if rows:
            np.save(self.log, rows)


def main():
    plant = read_yaml(Path("tasks/quadrotor.yaml"))
    with TemporaryDirectory() as folder, own_step_log(folder):
        values = {"env.id": "clock:Timed", "env.controller": "clock:hover"}
        values |= {"env.source": "benchmarks", "env.kwargs": {"log": f"{folder}/log.npy"}}
        values |= {"env.period": PERIOD, "online.steps": STEPS, "critic.twin.refits": []}
        values |= {"iql.updates": 0, "evaluate.episodes": 0, "runtime.tracking": False}
        late = run(with_values(plant, values), folder)["machine"]["late_steps"]
        read, sent, step = np.load(f"{folder}/log.npy").T
    due = sent[np.arange(len(step)) - step.astype(int)] + PERIOD * step
    off, latency = np.abs(sent - due), (sent - read)[step > 0]
    print(
        f"{len(sent):,} actions: {np.mean(off <= 0.002):.2%} within 2 ms of their time, the worst "
        f"{1000 * off.max():.1f} ms off, and {late} late. From reading to action: "
        f"{1000 * np.median(latency):.2f} ms at the median."
    )


if __name__ == "__main__":
    main()
