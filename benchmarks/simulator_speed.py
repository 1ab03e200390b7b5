"""Steps and resets of both backends, against unmodified safety-gymnasium.

python -m benchmarks.simulator_speed
"""

import time

import numpy as np

from saferl_core.envs.safety_gym import reference
from saferl_core.envs.settings import EnvSettings
from saferl_core.rollout.factory import describe, make_envs

TASK = "SafetyPointGoal1-v0"
RNG = np.random.default_rng(0)


def seconds(work, repeats):
    work(0)  # compiles, and fills caches
    began = time.perf_counter()
    for index in range(repeats):
        work(index)
    return (time.perf_counter() - began) / repeats


def steps_a_second(backend, count, workers, repeats):
    settings, rows = EnvSettings(id=TASK, backend=backend), np.arange(count)
    with make_envs(describe(settings), settings, count, workers) as envs:
        envs.reset(rows, rows)

        def step(_):
            envs.start_step(rows, RNG.uniform(-1, 1, (count, 2)))
            envs.finish_step()

        return count / seconds(step, repeats)


def main():
    original, quick = reference.unmodified(TASK), reference.Navigation(TASK)
    slow_reset = seconds(lambda seed: original.reset(seed=seed), 8)
    quick_reset = seconds(lambda seed: quick.reset(seed=seed), 200)
    gap = np.abs(original.reset(seed=1)[0] - quick.reset(seed=1)[0]).max()
    print(f"reset: {slow_reset * 1e3:.0f} ms unmodified, {quick_reset * 1e3:.1f} ms ours, ", end="")
    print(f"{slow_reset / quick_reset:.0f} x; observations differ by {gap:.0e}")
    base = 1 / seconds(lambda _: original.step(RNG.uniform(-1, 1, 2)), 900)
    rates = {
        "unmodified": base,
        "reference, 1 worker": steps_a_second("reference", 32, 1, 200),
        "reference, 2 workers": steps_a_second("reference", 32, 2, 200),
        "fast, 64 environments": steps_a_second("fast", 64, 0, 900),
        "fast, 1,024 environments": steps_a_second("fast", 1024, 0, 900),
    }
    for name, rate in rates.items():
        print(f"{name:26}{rate:10,.0f} steps/s {rate / base:7.1f} x")


if __name__ == "__main__":
    main()
