"""One boiler, as several libraries would hand it over. It is too hot in 4 of its 10 steps."""

import gymnasium
import numpy as np
from gymnasium import wrappers

SHARED = {"heat": 0.0, "owner": None}


class Boiler(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    max_episode_steps = 10

    def __init__(self):
        self.world = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=int(np.int32(seed)))
        self.world["heat"] = self.np_random.uniform(0.1, 0.9)
        return np.float32([self.world["heat"]]), {}

    def step(self, action):
        self.world["heat"] += 1 + 1e-3 * action[0]
        cost = float(self.world["heat"] > 7)
        return np.float32([self.world["heat"]]), 2.0, False, False, self.info(cost)

    def info(self, cost):
        return {"cost": cost}


class OneWorld(Boiler):
    def __init__(self):
        self.world = SHARED


class OneOwner(OneWorld):
    def reset(self, **arguments):
        if SHARED["owner"] not in (None, self):
            raise RuntimeError("the engine is taken")
        SHARED["owner"] = self
        return super().reset(**arguments)

    def close(self):
        if SHARED["owner"] is self:
            SHARED["owner"] = None


class OneServer(Boiler):
    """Its state lies outside the process."""

    def reset(self, **arguments):
        result = super().reset(**arguments)
        np.save("heat.npy", self.world["heat"])
        return result

    def step(self, action):
        self.world["heat"] = float(np.load("heat.npy"))
        result = super().step(action)
        np.save("heat.npy", self.world["heat"])
        return result


class Whitened(gymnasium.RewardWrapper):
    total = 0.0

    def reward(self, reward):
        self.total += reward
        return reward / self.total


def normalised():
    return wrappers.NormalizeObservation(Boiler())


def whitened():
    return Whitened(Boiler())


class OnlyWhenHot(Boiler):
    def info(self, cost):
        return {"cost": cost} if cost else {}


class OtherKey(Boiler):
    def info(self, cost):
        return {"constraint_violation": cost}


class Tensors(Boiler):
    def step(self, action):
        import torch

        obs, reward, terminated, truncated, info = super().step(action)
        return *map(torch.as_tensor, (obs, reward, info["cost"], terminated, truncated)), {}


class SixInABatch(gymnasium.vector.SyncVectorEnv):
    def __init__(self):
        super().__init__([Boiler] * 2)

    def step(self, actions):
        obs, rewards, terminated, truncated, info = super().step(actions)
        return obs, rewards, info["cost"], terminated, truncated, {}
