"""Our SAC update against Stable-Baselines3's, at equal size and work, replay sampling included.

python -m benchmarks.update_speed
"""

import torch

from benchmarks.baseline import ACTIONS, OBSERVATIONS, sb3_updates, seconds_each
from saferl_core.config.reading import parse
from saferl_core.config.resolve import resolve
from saferl_core.envs.factory import describe, make_envs
from saferl_core.nn.hardware import cpu_has_bfloat16
from saferl_core.nn.networks import bfloat16_products
from saferl_core.runtime.process import prepared
from saferl_core.training.online import OnlineTraining

WIDTH = BATCH = 256
SETTINGS = {
    "method": "sac",
    "device": "cpu",
    "env": {"id": "benchmarks.baseline:Noise", "source": "benchmarks"},
    "online": {"warmup": 5000, "normalize_observations": False},
    "sac": {"width": WIDTH, "actor_interval": 1, "n_step": 1},
}


def our_updates(bfloat16):
    written = parse(SETTINGS)
    task = describe(written.env)
    params = resolve(written, task)
    envs = make_envs(task, params.env, params.online.envs)
    job = OnlineTraining(params, None, envs, None, None, None)
    while job.done < params.online.warmup:
        job.advance()

    def repeat(count):
        with bfloat16_products(bfloat16):
            for _ in range(count):
                job.learner.update(0.0)

    return repeat


def bare_products():
    """The products of one update: 16 between hidden layers, and 12 with the input layer."""
    square, thin = torch.randn(WIDTH, WIDTH), torch.randn(WIDTH, OBSERVATIONS + ACTIONS)
    hidden, inputs = torch.randn(WIDTH, BATCH), torch.randn(OBSERVATIONS + ACTIONS, BATCH)

    def repeat(count):
        for _ in range(count):
            for left, right in [(square, hidden)] * 16 + [(thin, inputs)] * 12:
                left @ right

    return repeat


def main():
    contenders = {"Stable-Baselines3": sb3_updates(), "saferl, float32": our_updates(False)}
    if cpu_has_bfloat16():
        contenders["saferl, bfloat16"] = our_updates(True)
    else:
        print("This CPU has no bfloat16, so that mode is not measured.")
    times = seconds_each(contenders | {"bare float32 products": bare_products()})
    for name, seconds in times.items():
        speed, overhead = (
            times["Stable-Baselines3"] / seconds,
            seconds / times["bare float32 products"],
        )
        print(f"{name:24}{seconds * 1e3:6.2f} ms, {speed:.2f} x as fast, {overhead:.2f} x products")


if __name__ == "__main__":
    with prepared(seed=0):  # as a stage is; both contenders run under it
        main()
