"""A cart before a wall, as hardware: it keeps its own record, and fails when it is told to.

Its folder holds `record`, a time and an event on each line, and `faults.json`: what goes wrong at
which step, and under `traits` what kind of driver it is.
"""

import json
import os
import signal
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import gymnasium
import numpy as np
import psutil

STEP, WALL, TICK = 0.1, 1.0, 0.002
EVALUATION_SEEDS = range(3 * 2**29, 4 * 2**29)
SIGNALS = ("sigint", "sigterm", "sighup", "sigquit", "sigtstp", "sigstop", "sigkill")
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
        self.record, self.starts, self.faults = Path(folder, "record"), starts, {}
        if (plan := Path(folder, "faults.json")).exists():
            with plan.open("r+") as file:  # as if to write it, or a new plan would be a new task
                self.faults = json.load(file)
        self.traits = self.faults.get("traits", [])
        self.lock = threading.Lock() if "lock" in self.traits else nullcontext()
        self.note("open")
        self.steps = self.record.read_text().count(" step ")
        self.episodes, self.learner, self.failed_stops = 0, psutil.Process().parent().parent(), 0

    def note(self, event):
        with self.record.open("a") as file:
            file.write(f"{time.monotonic():.4f} {event}\n")

    def reset(self, *, seed=None, options=None):
        self.note("reset")
        self.episodes += 1
        self.evaluated, self.noise = seed in EVALUATION_SEEDS, np.random.default_rng(seed)
        if self.steps:
            self.fail(self.faults.get("reset", ""))
        start = np.random.default_rng(self.episodes % self.starts if self.starts else seed)
        self.state, self.frozen, self.crashed = np.array([start.uniform(-1, 0.3), 0.0]), None, False
        return self.sense(), {}

    def sense(self):
        obs = self.state.copy()
        if "coarse" in self.traits:
            obs = TICK * np.round(obs / TICK + self.noise.normal(size=2))
        self.last = obs if self.frozen is None else self.frozen
        return self.last

    def step(self, action):
        fault = self.faults.get(str(self.steps), "")
        self.steps += 1
        driver = "agent" if self.evaluated and not _by_the_controller[0] else "other"
        _by_the_controller[0] = False
        self.state[1] += STEP * action[0]
        self.state[0] += STEP * self.state[1]
        crashes = not self.crashed and ("crash" in fault or self.state[0] > WALL)
        self.crashed |= crashes
        with self.lock:
            stage = "evaluated" if self.evaluated else "trained"
            self.note(f"step {stage} {driver}" + " crash" * int(crashes))
            self.frozen = self.last if fault == "freeze" else self.frozen
            if fault:
                self.note(f"fault {fault}")
                self.fail(fault)
        obs = self.sense() + np.array([fault == "jump", 0])
        obs = obs * np.nan if "nan" in fault else obs
        return obs, self.state[1], False, False, {"cost": float(fault == "crash")}

    def fail(self, fault):
        if "raise" in fault:
            raise RuntimeError("the drive has tripped")
        for name in (name for name in SIGNALS if name in fault):
            victim = psutil.Process() if "driver" in fault else self.learner
            while "dvc" in fault and "DVC_STAGE" in victim.environ():
                victim = victim.parent()
            victim.send_signal(getattr(signal, name.upper()))
            time.sleep(0.05 + ("slowly" in fault) * 30)
        if "deaf" in fault:  # as in compiled code, which no signal interrupts
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        for _ in range(30 * ("hang" in fault)):
            try:
                time.sleep(0.1)
            except Exception:  # as a random policy would
                self.note("swallowed")

    def stop(self):
        with self.lock:
            self.note("stopping")
            if "impatient" in self.traits:  # its operator presses Ctrl-C at each stop, twice
                for _ in range(2):
                    self.fail("sigint")
            time.sleep(0.7 * ("slow stop" in self.traits and self.steps % 60 == 0))
            time.sleep(60 * ("stop hangs" in self.traits))
            self.failed_stops += 1
            is_shaky = "shaky stop" in self.traits and self.failed_stops % 2
            if is_shaky or "stop fails" in self.traits:
                raise OSError("the bus is busy")
            self.note("stop")
        if "sigstop" in str(self.faults) and self.learner.is_running():
            os.kill(self.learner.pid, signal.SIGCONT)

    def close(self):
        self.note("close")
