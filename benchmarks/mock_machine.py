"""A cart before a wall, as hardware: it keeps its own books, and fails when it is told to.

Its folder holds `books`, one event a line, and `faults.json`: what goes wrong at which step.
"""

import json
import os
import signal
import time
import traceback
from pathlib import Path

import gymnasium
import numpy as np

STEP, WALL = 0.1, 1.0
SIGNALS = {"sigint": signal.SIGINT, "sigterm": signal.SIGTERM, "sighup": signal.SIGHUP}
_by_the_controller = [False]


def park(obs):
    _by_the_controller[0] = True
    if Path("controller-hangs").exists():
        time.sleep(30)
    return [-obs[0] - 1.5 * obs[1]]


class Cart(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, folder=".", starts=None):
        """With `starts`, it ignores its seed, and has only that many different episodes."""
        self.books, self.starts, plan = Path(folder, "books"), starts, Path(folder, "faults.json")
        self.faults = json.loads(plan.read_text()) if plan.exists() else {}
        self.note("open")
        self.steps = sum(line.startswith("step") for line in self.books.read_text().splitlines())
        callers = "".join(frame.filename for frame in traceback.extract_stack())
        self.evaluated, self.episodes = "saferl_core/evaluation" in callers, 0

    def note(self, event):
        with self.books.open("a") as file:
            file.write(f"{event}\n")

    def reset(self, *, seed=None, options=None):
        self.note("reset")
        self.episodes += 1
        if self.faults.get("reset") and self.steps:
            os.kill(os.getpid(), SIGNALS[self.faults["reset"]])
        start = np.random.default_rng(self.episodes % self.starts if self.starts else seed)
        self.state, self.frozen, self.crashed = np.array([start.uniform(-1, 0.3), 0.0]), None, False
        return self.state.copy(), {}

    def step(self, action):
        fault, before = self.faults.get(str(self.steps), ""), self.state.copy()
        self.steps += 1
        driver = "agent" if self.evaluated and not _by_the_controller[0] else "other"
        _by_the_controller[0] = False
        self.state[1] += STEP * action[0]
        self.state[0] += STEP * self.state[1]
        crashes = not self.crashed and ("crash" in fault or self.state[0] > WALL)
        self.crashed |= crashes
        self.note(
            f"step {'evaluated' if self.evaluated else 'trained'} {driver}"
            + " crash" * int(crashes)
        )
        self.frozen = before if fault == "freeze" else self.frozen
        if fault:
            self.note(f"fault {fault}")
            self.fail(fault)
        obs = self.state + np.array([fault == "jump", 0]) if self.frozen is None else self.frozen
        obs = obs * np.nan if "nan" in fault else obs
        return obs, self.state[1], False, False, {"cost": float(fault == "crash")}

    def fail(self, fault):
        if "raise" in fault:
            raise RuntimeError("the drive has tripped")
        if fault in SIGNALS or "kill" in fault:
            os.kill(os.getpid(), SIGNALS.get(fault, signal.SIGKILL))
        for _ in range(30 * (fault == "hang")):
            try:
                time.sleep(0.1)
            except Exception:  # as a careless driver would
                self.note("swallowed")

    def stop(self):
        self.note("stop")

    def close(self):
        self.note("close")
