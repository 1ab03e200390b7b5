"""The yardstick for speed: one Stable-Baselines3 SAC update, 256 x 256, batch 256, one thread."""

import time
from collections.abc import Callable

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC

OBSERVATIONS, ACTIONS = 60, 2  # as in SafetyPointGoal1-v0


class Noise(gymnasium.Env):
    """Fills a replay buffer. What it holds does not change the time that an update takes."""

    observation_space = gymnasium.spaces.Box(-1, 1, (OBSERVATIONS,))
    action_space = gymnasium.spaces.Box(-1, 1, (ACTIONS,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.normal(), False, False, {}


def sb3_updates(device: str = "cpu", width: int = 256) -> Callable[[int], None]:
    torch.set_num_threads(1)
    options = {"device": device, "policy_kwargs": {"net_arch": [width, width]}}
    model = SAC("MlpPolicy", Noise(), learning_starts=5000, seed=0, **options).learn(5010)
    return lambda count: model.train(count, batch_size=256)


def sbx_updates(width: int, actor_interval: int) -> Callable[[int], None]:
    """SBX makes the updates of one call in one compiled loop, so it gets ten at a time."""
    import jax
    import sbx

    shape = {"policy_kwargs": {"net_arch": [width, width]}, "policy_delay": actor_interval}
    model = sbx.SAC("MlpPolicy", Noise(), learning_starts=5000, seed=0, **shape).learn(5010)

    def repeat(count):
        for _ in range(count // 10):
            model.train(10, batch_size=256)
        jax.block_until_ready(model.policy.qf_state.params)

    return repeat


def seconds_each(contenders: dict[str, Callable[[int], None]], count=100, rounds=9):
    """Median seconds a repetition. The contenders take turns, so that drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, repeat in contenders.items():
            began = time.perf_counter()
            repeat(count)
            times[name].append((time.perf_counter() - began) / count)
    return {name: float(np.median(values)) for name, values in times.items()}
