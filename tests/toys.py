"""Tasks small enough to know the answer to."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Toy(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.steps = seed, 0
        self.begin()
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward, cost, terminated = self.react(action)
        return self.observe(), reward, cost, terminated, False, {"steps": self.steps}

    def begin(self):
        pass

    def observe(self):
        return np.array([self.steps], np.float32)

    def react(self, action):
        return 1.0, 0.0, False


class Forever(Toy):
    """Reward 1 for ever. The observation counts up to 5, where the tests cut the episode."""

    def observe(self):
        return np.zeros(1, np.float32)


class Ledge(Toy):
    """One step. Reward peaks at action 0.8, but any action beyond the ledge is a violation."""

    def begin(self):
        self.ledge = self.np_random.uniform(-0.2, 0.2)

    def observe(self):
        return np.array([self.ledge], np.float32)

    def react(self, action):
        return 1 - abs(action[0] - 0.8), float(action[0] > self.ledge), True


class DiscreteLedge(Ledge):
    action_space = Discrete(5, start=-2)

    def react(self, action):
        return super().react([0.4 * action])


class Bandit(Forever):
    action_space = Discrete(3)
    REWARDS = (0.0, 0.5, 1.0)

    def react(self, action):
        return self.REWARDS[action], 0.0, True


class OddSeedsFail(Toy):
    def react(self, action):
        return 0.0, float(self.seed % 2), False


class OddSeedsEndAtThree(Toy):
    def react(self, action):
        return 1.0, 0.0, self.seed % 2 == 1 and self.steps == 3


class CrashesAt(Toy):
    def __init__(self, step=6, render_mode=None):
        self.crash = step

    def react(self, action):
        return 1.0, float(self.steps == self.crash), False

    def render(self):
        return np.full((8, 8, 3), self.steps + 1, np.uint8)


class ReusesItsArray(Toy):
    def begin(self):
        self.array = np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.steps
        return self.array


class Drift(Toy):
    """A Dict of odd number types, and narrow action bounds."""

    observation_space = Dict(
        {"place": Box(-9, 9, (2,), np.float64), "age": Box(0, 255, (1,), np.uint8)}
    )
    action_space = Box(0.06, 0.29, (2,), np.float64)

    def begin(self):
        self.place = self.np_random.uniform(0, 1, 2)

    def observe(self):
        return {"place": self.place, "age": np.array([self.steps], np.uint8)}

    def react(self, action):
        assert self.action_space.contains(action)
        self.place = self.place + action
        return action[0], float(self.place[1] > 2), False


class FiveValueDrift(Drift):
    def step(self, action):
        obs, reward, cost, terminated, truncated, info = super().step(action)
        return obs, reward, terminated, truncated, info | {"cost": cost}


class Faulty(Toy):
    def __init__(self, fault):
        self.fault = fault

    def observe(self):
        return np.array([np.nan if self.fault == "nan" and self.steps == 4 else 0.0])

    def react(self, action):
        if self.steps == 4 and self.fault == "raise":
            raise ZeroDivisionError("the gearbox broke")
        if self.steps == 4 and self.fault == "exit":
            os._exit(7)
        return 0.0, 0.0, False


class Cart(Toy):
    """Paid for speed, with a wall at 1. From speed v it needs v² / 2 to stop."""

    observation_space, STEP = Box(-np.inf, np.inf, (2,)), 0.1

    def begin(self):
        self.place, self.speed = self.np_random.uniform(-1, 0.5), 0.0

    def observe(self):
        return np.array([self.place, self.speed], np.float32)

    def react(self, action):
        self.speed += self.STEP * action[0]
        self.place += self.STEP * self.speed
        return self.speed, float(self.place > 1), False
