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


def sb3_updates(device: str = "cpu") -> Callable[[int], None]:
    torch.set_num_threads(1)
    model = SAC("MlpPolicy", Noise(), learning_starts=5000, device=device, seed=0).learn(5010)
    return lambda count: model.train(count, batch_size=256)


def seconds_each(contenders: dict[str, Callable[[int], None]], count=100, rounds=9):
    """Median seconds a repetition. The contenders take turns, so that drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, repeat in contenders.items():
            began = time.perf_counter()
            repeat(count)
            times[name].append((time.perf_counter() - began) / count)
    return {name: float(np.median(values)) for name, values in times.items()}
