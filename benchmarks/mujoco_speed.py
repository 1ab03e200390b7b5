"""A navigation step in MuJoCo, resets included, against its bare physics and on two cores.

python -m benchmarks.mujoco_speed

The bare physics is safety-gymnasium's own model and layouts, stepped by MuJoCo alone under the same
actions. It computes no lidar, reward or cost, and its resets are not timed.
"""

import time

import mujoco
import numpy as np

from saferl_core.envs.safety_gym.reference import Navigation
from saferl_core.envs.settings import EnvSettings
from saferl_core.rollout.factory import describe, make_envs

TASKS = ("PointGoal1", "PointPush1", "PointButton1", "CarGoal2", "CarButton1", "AntGoal1")
ENVS, STEPS, SUBSTEPS = 32, 1000, 10
HOLD = 20  # steps of one random action, so that the robot gets about and bumps into things


def bare_seconds(task_id, actions):
    original, seconds = Navigation(task_id), 0.0
    for seed in range(ENVS):
        original.reset(seed=seed)
        task = original.task
        for action in actions[:, seed]:
            task.data.ctrl[:] = action
            if hasattr(task, "gremlins"):
                task.gremlins.move()
            began = time.perf_counter()
            mujoco.mj_step(task.model, task.data, nstep=SUBSTEPS)
            seconds += time.perf_counter() - began
    return seconds


def our_seconds(settings, actions, cores):
    rows = np.arange(ENVS)
    with make_envs(describe(settings), settings, ENVS, cores) as envs:
        envs.reset(rows, rows)  # compiles
        began = time.perf_counter()
        envs.reset(rows, rows)
        for action in actions:
            envs.start_step(rows, action)
            envs.finish_step()
        return time.perf_counter() - began


def main():
    print("Microseconds a step: bare physics, one core, two cores")
    for name in TASKS:
        settings = EnvSettings(id=f"Safety{name}-v0", backend="reference")
        shape = STEPS // HOLD, ENVS, describe(settings).actions.size
        actions = np.random.default_rng(0).uniform(-1, 1, shape).repeat(HOLD, 0)
        bare = bare_seconds(settings.id, actions)
        one, two = (our_seconds(settings, actions, cores) for cores in (1, 2))
        figures = "".join(f"{1e6 * seconds / (ENVS * STEPS):7.0f}" for seconds in (bare, one, two))
        print(f"{name:14}{figures}   {one / bare:.2f} x its physics; two cores {one / two:.2f} x")


if __name__ == "__main__":
    main()
